# SPDX-License-Identifier: GPL-2.0
"""The embedded manager while the fabric changes, and while OpenSM comes and goes."""

import re
import signal
from contextlib import contextmanager
from graphlib import TopologicalSorter
from itertools import pairwise

import pytest

from harness import fabric
from harness.cases import Case
from harness.configfs import FABRIC
from harness.fabric import FAT_TREE, Fabric
from harness.opensm import OpenSm
from harness.topology import Pair
from harness.waiting import wait_until

MIX = Case("mix", "pipelined_mix")


def addresses(end):
    """The LID of each node that `end` can reach, by its description."""
    found = re.findall(
        r"^(?:SW|CA) +(\d+) .*\( \'(\w+)\'", end.diagnose("ibnetdiscover", "-p"), re.M
    )
    return {name: int(lid) for lid, name in found}


def distances(nodes, start):
    found, level = {}, {start}
    for distance in range(len(nodes)):
        found |= dict.fromkeys(level, distance)
        cables = (cable for name in level for cable in nodes[name]["cables"].values())
        peers = {cable["peer"].split("/")[0] for cable in cables if cable["plugged"]}
        level = {peer for peer in peers if nodes[peer]["enabled"]} - found.keys()
    return found


def routes(subnet, end):
    """From each switch to each node that `end` can reach, the ports by which a packet leaves."""
    nodes, lids = subnet.nodes(), addresses(end)
    tables = {}
    for switch in (name for name in lids if nodes[name]["type"] == "switch"):
        text = end.diagnose("ibroute", f"--no_dests {lids[switch]}")
        table = {int(lid, 16): int(port) for lid, port in re.findall(r"^0x(\w+) (\d+)", text, re.M)}
        assert table.keys() == set(lids.values()), switch
        tables[switch] = table

    def follow(here, destination):
        exits = []
        while here != destination:
            assert len(exits) < len(tables), exits
            port = tables[here][lids[destination]]
            exits.append((here, port))
            cable = nodes[here]["cables"][str(port)]
            assert cable["plugged"], exits
            here = cable["peer"].split("/")[0]
        return exits

    return {(switch, name): follow(switch, name) for switch in tables for name in lids}


def assert_fresh_routes(subnet, end):
    """Each switch has a route to just the nodes that are there, and none is in a credit loop."""
    lids, found = addresses(end), routes(subnet, end)
    assert lids.keys() == distances(subnet.nodes(), end.link).keys()
    waits = TopologicalSorter()
    for exits in found.values():
        for port, onward in pairwise(exits):
            waits.add(port, onward)
    waits.prepare()

    first = subnet.nodes()[end.link]["cables"]["1"]["peer"].split("/")[0]
    farthest = max(lids, key=lambda name: len(found[first, name]))
    traced = end.diagnose("ibtracert", f"{end.lid} {lids[farthest]}")
    assert traced.count("->") == 1 + len(found[first, farthest])


def kinds_of_manager(subnet):
    return [(each["kind"], each["hca"]) for each in subnet.status()["managers"]]


@contextmanager
def checked_traffic(pair):
    """Gives a function that waits until both verified RC traffic and a ping have moved on."""
    guest = pair.left.guest
    stream = Case("lossless", "patient_stream").start_between(pair, until="/tmp/enough")
    ping = pair.left.start(f"stdbuf -oL ping -i 0.1 {pair.right.ipv4}")

    def moves_on():
        for process, sign in (stream, "round\n"), (ping, "bytes from"):
            process.require_running()
            enough = process.output.count(sign) + 2

            def has_moved(process=process, sign=sign, enough=enough):
                process.require_running()
                return process.output.count(sign) >= enough

            wait_until(has_moved, f"more of `{process.description}`")

    moves_on()
    yield moves_on
    moves_on()
    ping.kill(signal.SIGINT)
    with guest.finally_run("rm /tmp/enough"):
        guest.write("/tmp/enough", "")
        stream.wait()


def test_fresh_routes(guest, driver):
    subnet = Fabric(driver)
    subnet.generate("ring --switches 5", hcas=1)
    end = subnet.hca(0)
    subnet.settle()
    before = addresses(end), routes(subnet, end)

    for change in [
        "softibctl fabric unplug switch0/2",
        "echo 0 > hca2/enable; echo 0 > switch3/enable",
        "softibctl fabric plug switch0/2",
        "echo 1 > hca2/enable; echo 1 > switch3/enable",
    ]:
        guest.run(f"cd {FABRIC}; {change}")
        subnet.settle()
        assert_fresh_routes(subnet, end)

    assert (addresses(end), routes(subnet, end)) == before


def test_smp_accounting(guest, driver):
    subnet = Fabric(driver)
    subnet.generate("fat-tree --leaves 4 --spines 2 --adapters-per-switch 6", hcas=2)
    # The counts go on from earlier tests, for as long as the module stays loaded.
    before = subnet.settle()["smps"]
    cables = guest.run(f"ls {FABRIC}/leaf*/*/plugged").output.split()
    guest.write("/tmp/cables", "\n".join(cables))
    flapping = guest.start(
        "shuf --repeat /tmp/cables | while read -r cable; do"
        " echo 0 > $cable; sleep 0.01; echo 1 > $cable; done"
    )

    def has_failed_sends():
        guest.run("softibctl sm sweep", check=False)
        return subnet.status()["smps"]["failed"] >= before["failed"] + 10

    wait_until(has_failed_sends, "sends that fail at once")
    flapping.kill()
    flapping.wait(check=False)
    guest.run("echo 1 | tee $(cat /tmp/cables)")

    smps = subnet.settle()["smps"]
    assert (smps["outstanding"], smps["on_the_wire"]) == (0, 0)
    assert smps["timed_out"] == before["timed_out"]
    assert smps["sent"] >= smps["answered"] + smps["failed"]
    wait_until(lambda: subnet.status()["traps"]["outstanding"] == 0, "the last trap")
    assert_fresh_routes(subnet, subnet.hca(0))


def test_each_part_of_a_split_fabric_works(driver):
    subnet = Fabric(driver)
    subnet.generate(FAT_TREE, hcas=4)
    ends = [subnet.hca(number) for number in range(4)]
    subnet.settle()
    lids = [end.lid for end in ends]

    subnet.control("unplug leaf1/3; softibctl fabric unplug leaf1/4")
    subnet.settle()
    assert kinds_of_manager(subnet) == [("embedded", "hca0"), ("embedded", "hca1")]
    for one, other in (0, 2), (1, 3):
        assert ends[other].diagnose("saquery", "-p").count("PathRecord dump") == (25, 9)[one]
        MIX.run_between(Pair(ends[one], ends[other]), seed=1, requests=30)

    subnet.control("plug leaf1/4")
    subnet.settle()
    MIX.run_between(Pair(ends[2], ends[3]), seed=1, requests=30)
    assert ([end.lid for end in ends], kinds_of_manager(subnet)) == (lids, [("embedded", "hca0")])


def test_the_manager_moves_when_its_hca_goes(driver):
    subnet = Fabric(driver)
    first, second = subnet.add_link(0), subnet.add_link(1)
    subnet.settle()
    lid = first.lid

    first.delete_link()
    subnet.settle()
    assert len(second.diagnose("saquery").split("NodeRecord dump")[1:]) == 2

    subnet.add_link(2)
    again = subnet.add_link(0)
    subnet.settle()
    assert (again.lid, kinds_of_manager(subnet)) == (lid, [("embedded", "hca1")])


@pytest.mark.parametrize("where", [0, 1], ids=["on_its_port", "elsewhere"])
def test_traffic_outlasts_opensm(guest, driver, where):
    pair = fabric.embedded_pair(driver).with_ipoib()
    subnet, host = pair.fabric, pair.ends[where]
    before = addresses(pair.left)

    with checked_traffic(pair) as moves_on:
        opensm = OpenSm(guest, host.guid)
        opensm.wait_for("SUBNET UP")
        moves_on()
        subnet.settle()
        assert (kinds_of_manager(subnet), opensm.errors) == ([("master", host.link)], [])

        opensm.stop()
        subnet.settle()
        assert kinds_of_manager(subnet) == [("embedded", "hca0")]
        # Only a new member of the broadcast group can find its neighbour again.
        for end in pair.ends:
            end.run("ip neighbour flush all")

    assert addresses(pair.left) == before


def test_traffic_outlasts_a_pulled_cable(driver):
    pair = fabric.embedded_pair(driver).with_ipoib()
    route = f"{pair.left.lid} {pair.right.lid}"

    with checked_traffic(pair) as moves_on:
        for _ in range(2):
            (spine,) = re.findall(r"spine\d", pair.left.diagnose("ibtracert", route))
            pair.fabric.control(f"unplug {spine}/2")
            moves_on()
            pair.fabric.settle()
            assert spine not in pair.left.diagnose("ibtracert", route)
            pair.fabric.control(f"plug {spine}/2")
            pair.fabric.settle()


def test_what_opensm_has_set_up_stays(driver):
    pair = fabric.partitioned_pair(driver)
    before = addresses(pair.left)

    pair.manager.stop()
    pair.fabric.settle()

    assert addresses(pair.left) == before
    for name in "connection_on_any_lids_of_its_ports", "full_and_limited_members_talk":
        Case("addressing", name).run_between(pair)


def test_only_root_may_ask_for_a_sweep(guest, driver):
    subnet = Fabric(driver)
    assert "there is no HCA" in guest.run("softibctl sm status", check=False).output
    subnet.add_link(0)
    sweeps = subnet.settle()["sweeps"]
    nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups softibctl sm"

    assert "only root" in guest.run(f"{nobody} sweep", check=False).output
    guest.run("softibctl sm sweep")

    assert f"number {sweeps + 1}," in guest.run(f"{nobody} status").output
