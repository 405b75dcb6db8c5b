# SPDX-License-Identifier: GPL-2.0
"""Stock OpenSM: routing, changes to the subnet, and failover."""

import json
import re

import pytest

from harness import fabric, tools
from harness.cases import Case
from harness.fabric import FAT_TREE, WITHOUT_MANAGER, Fabric
from harness.opensm import OpenSm
from harness.topology import Pair
from harness.waiting import wait_until

MIX = Case("mix", "pipelined_mix")
RING = "ring --switches 5"


@pytest.fixture(scope="module", params=[WITHOUT_MANAGER, ""], ids=["alone", "beside_ours"])
def module_parameters(request):
    return request.param


def assert_carries_data(left, right):
    MIX.run_between(Pair(left, right), seed=1, requests=30)


@pytest.mark.parametrize("engine", ["minhop", "updn"])
def test_one_switch(driver, engine):
    subnet = Fabric(driver)
    ends = subnet.add_link(0), subnet.add_link(1)
    subnet.guest.write("/tmp/roots", subnet.nodes()["default"]["guid"])

    manager = subnet.manage(f"--routing_engine {engine} --root_guid_file /tmp/roots")

    assert_carries_data(*ends)
    assert f"{engine} tables configured on all switches" in manager.log
    assert manager.errors == []


@pytest.mark.parametrize(
    ("shape", "root", "engine"),
    [
        (FAT_TREE, "spine", "minhop"),
        (FAT_TREE, "spine", "updn"),
        (FAT_TREE, "spine", "ftree"),
        (RING, "switch3", "minhop"),
        (RING, "switch3", "updn"),
        ("torus 3x3", "switch0-0", "updn"),
    ],
    ids=lambda value: value.split()[0],
)
def test_routing_engines(driver, shape, root, engine):
    subnet = Fabric(driver)
    subnet.generate(shape, hcas=2)
    subnet.guest.write(
        "/tmp/roots",
        "".join(
            f"{node['guid']}\n" for name, node in subnet.nodes().items() if name.startswith(root)
        ),
    )

    manager = subnet.manage(f"--routing_engine {engine} --root_guid_file /tmp/roots")

    assert_carries_data(subnet.hca(0), subnet.hca(1))
    assert f"{engine} tables configured on all switches" in manager.log
    assert manager.errors == []


def test_a_standby_takes_over(guest, driver):
    subnet = Fabric(driver)
    subnet.generate(FAT_TREE, hcas=3)
    master, ends = subnet.manage("--priority 9"), (subnet.hca(1), subnet.hca(2))
    guest.write("/tmp/standby.conf", "sminfo_polling_timeout 1000\npolling_retry_number 2\n")
    standby = OpenSm(guest, ends[0].guid, "--config /tmp/standby.conf --timeout 500")
    standby.wait_for("Entering STANDBY state")
    assert master.errors == standby.errors == []

    master.stop()

    standby.wait_for("SUBNET UP")
    assert int(guest.read(f"{ends[1].sysfs}/ports/1/sm_lid"), 16) == ends[0].lid
    assert_carries_data(*ends)


def test_a_pulled_cable_costs_no_data(guest, driver):
    pair = fabric.managed_pair(driver)
    route = f"{pair.left.lid} {pair.right.lid}"
    (spine,) = re.findall(r"spine\d", pair.left.diagnose("ibtracert", route))
    stream = Case("lossless", "patient_stream").start_between(pair, until="/tmp/enough")
    stream.wait_for_output("round")

    pair.fabric.control(f"unplug {spine}/2")

    stream.require_running()
    stream.wait_for_output(stream.output + "round\n" * 2)
    with guest.finally_run("rm /tmp/enough"):
        guest.write("/tmp/enough", "")
        stream.wait()
    assert pair.left.counters()["completer_retry_err"] > 0
    assert spine not in pair.left.diagnose("ibtracert", route)


def test_a_cable_is_reported_by_traps_and_events(guest, driver):
    pair = fabric.managed_pair(driver)
    verbs, watch = (
        guest.start("stdbuf -oL ibv_asyncwatch -d hca1"),
        guest.start("softibctl watch --json"),
    )
    verbs.wait_for_output("async event FD")
    watch.wait_for_output("hca1")

    pair.fabric.control("unplug hca1/1")
    verbs.wait_for_output("IBV_EVENT_PORT_ERR")
    pair.manager.wait_for("Removed port")
    pair.fabric.control("plug leaf1/1")
    verbs.wait_for_output("IBV_EVENT_PORT_ACTIVE")

    watch.wait_for_output("active")
    events = [
        (each["name"], each.get("port"), each["event"])
        for each in map(json.loads, watch.output.splitlines())
    ]
    assert events[2:] == [("hca1", 1, "down"), ("hca1", 1, "active")]
    assert_carries_data(*pair.ends)
    assert pair.manager.log.count("num:128") == 2


def test_the_status_names_the_manager(driver, module_parameters):
    subnet = Fabric(driver)
    end = subnet.add_link(0)
    if module_parameters:
        assert (end.port_state, subnet.status()["managers"]) == ("INIT", [])
        assert "subnet_manager=0" in subnet.guest.run("softibctl sm sweep", check=False).output

    subnet.manage()

    def managers():
        return [(each["kind"], each["hca"], each["lid"]) for each in subnet.status()["managers"]]

    wait_until(lambda: managers() == [("master", "hca0", end.lid)], "OpenSM alone")


def test_a_late_hca_joins(driver):
    subnet = Fabric(driver)
    first = subnet.add_link(0)
    subnet.manage()

    late = subnet.add_link(1)

    late.wait_for_state("ACTIVE")
    assert_carries_data(first, late)


def test_two_ports_of_one_hca(guest, driver):
    subnet = Fabric(driver)
    subnet.load('Switch 2 "s"\n[1] "h"[1]\n[2] "h"[2]\nCa 2 "h"\n[1] "s"[1]\n[2] "s"[2]\n', hcas=1)
    subnet.manage()
    end = subnet.hca(0)

    server = end.start("ibv_rc_pingpong -d hca0 -i 2 -c -n 100")
    end.wait_for_tcp_listener(server, tools.PINGPONG_PORT)
    tools.Exchange(end.start("ibv_rc_pingpong -d hca0 -i 1 -c -n 100 127.0.0.1"), server).wait()

    for port in 1, 2:
        assert int(guest.read(f"{end.sysfs}/ports/{port}/counters/port_rcv_data")) > 100 * 1024


def test_two_hcas_back_to_back(driver):
    subnet = Fabric(driver)
    subnet.load('Ca 1 "a"\n[1] "b"[1]\nCa 1 "b"\n[1] "a"[1]\n', hcas=2)

    manager = subnet.manage()

    assert_carries_data(subnet.hca(0), subnet.hca(1))
    assert manager.errors == []
