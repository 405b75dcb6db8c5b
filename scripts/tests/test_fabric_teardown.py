# SPDX-License-Identifier: GPL-2.0
"""Taking parts of a fabric away under traffic."""

import re

import pytest

from harness import fabric, tools
from harness.cases import Case
from harness.configfs import FABRIC
from harness.fabric import Fabric
from harness.waiting import wait_until

# IPoIB logs a join that the loss of its port or of its manager has cut short.
FAILED_JOIN = r"^ib\d+: (sendonly )?multicast join failed for \S+, status -\d+$"
STOP = "/tmp/stop"


def start_traffic(left, right):
    exchange = tools.perftest(left, right, "ib_write_bw -b -D 3600")

    def flows():
        exchange.client.require_running()
        return right.counters()["rcvd_pkts"] > 2000

    wait_until(flows, "traffic")
    return exchange


def assert_fails(exchange):
    result = exchange.client.wait(check=False)
    assert result.status > 0
    assert re.search("Completion with error|Couldn't post send", result.output)


@pytest.mark.parametrize("nodes", ["hca0", "hca1", "leaf1", "hca2 spine0 spine1"])
def test_removing_nodes_under_traffic(guest, driver, nodes):
    guest.allow_complaint(FAILED_JOIN)
    # OpenSM is there when its own HCA goes, and the embedded manager for the others.
    pair = (fabric.managed_pair if nodes == "hca0" else fabric.embedded_pair)(driver).with_ipoib()
    pair.left.start(f"ping -q -i 0.05 {pair.right.ipv4}")
    exchange = start_traffic(*pair.ends)

    guest.run(f"cd {FABRIC}; find {nodes} -depth -type d -exec rmdir {{}} +")

    assert_fails(exchange)
    assert not pair.fabric.nodes().keys() & nodes.split()


def test_a_switch_that_is_turned_off_and_on_is_programmed_again(guest, driver):
    pair = fabric.embedded_pair(driver)

    guest.write(f"{FABRIC}/leaf1/enable", "0")
    assert pair.right.port_state == "DOWN"
    guest.write(f"{FABRIC}/leaf1/enable", "1")

    pair.fabric.settle()
    Case("transfers", "fetch_and_add").run_between(pair)


def test_unloading_under_traffic(guest, driver):
    subnet = Fabric(driver)
    ends = subnet.add_link(0), subnet.add_link(1)
    subnet.settle()
    exchange = start_traffic(*ends)

    driver.unload()

    assert_fails(exchange)
    assert guest.list_folder("/sys/class/infiniband") == []


def test_removing_an_hca_that_is_answering_mads(guest, driver):
    subnet = Fabric(driver)
    asker, victim = subnet.add_link(0), subnet.add_link(1)
    subnet.settle()
    # With no server, the RDMA core answers each of these itself.
    flood = f"ibping -C {asker.link} -f -t 5 -L {victim.lid} >/dev/null 2>&1"
    floods = [guest.start(flood) for _ in range(4)]

    for _ in range(6):
        wait_until(lambda end=victim: end.counters()["rcvd_pkts"] > 100, "MADs")
        victim.delete_link()
        victim = subnet.add_link(1)

    for each in floods:
        each.require_running()
    assert "ACTIVE" in guest.run(f"rdma link show {asker.link}/1").output


def test_racing_changes(guest, driver):
    subnet = Fabric(driver)
    subnet.generate("ring", hcas=1)
    loops = [
        ["rdma link add extra type softib netdev lo", "rdma link delete extra"],
        ["mkdir extra", "mkdir default", "rmdir extra", "rmdir default"],
        ["echo hca > hca1/type", "echo 1 > hca1/enable", "echo 0 > hca1/enable"],
        ["rdma link delete hca1", "echo 0 > switch2/enable", "echo 1 > switch2/enable"],
    ]
    guest.write(STOP, "")

    def race(steps):
        turn = "; ".join(f"if {step}; then echo 'won {step}'; fi" for step in steps)
        return guest.start(f"cd {FABRIC}; while [ ! -s {STOP} ]; do {turn}; done")

    def has_won_each(racer, steps):
        racer.require_running()
        return all(racer.output.count(f"won {step}\n") >= 3 for step in steps)

    # A step may lose any one race, but a change that the others made impossible would show.
    racers = {race(steps): steps for steps in loops}
    wait_until(lambda: all(map(has_won_each, racers, racers.values())), "each step to succeed")
    guest.write(STOP, "stop")
    for racer in racers:
        racer.wait()

    subnet.control("clear")
    guest.run("rdma link delete extra", check=False)
    assert subnet.nodes() == {}
    assert "softib" not in guest.list_folder("/dev")
