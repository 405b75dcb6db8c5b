# SPDX-License-Identifier: GPL-2.0
"""`softibctl capture` and `softibctl inject` on the port of a switch."""

import re
from dataclasses import replace

import pytest

from harness import fabric, probes, traffic
from harness.cases import Case
from harness.shared_network import Layout
from harness.waiting import wait_until

# Everything between the two HCAs crosses the cable from leaf0/3 to spine0/1.
LINE = "fat-tree --leaves 2 --spines 1"
MIX = Case("mix", "pipelined_mix")
# Each with a counter that it must raise at the HCA for which the packets are meant.
PACKET_FAULTS = {
    "drop": "out_of_seq_request",
    "duplicate": "duplicate_request",
    "delay --time 2ms": "out_of_seq_request",
    "reorder --time 1s": "out_of_seq_request",
    "corrupt": "out_of_seq_request",
}


def plain_line(driver):
    return fabric.embedded_pair(driver, LINE)


def timed_line(driver):
    pair = plain_line(driver)
    pair.fabric.control("shape leaf0/3 --rate 40mbit --delay 100us")
    return pair


PLAIN = Layout(plain_line)
TIMED = Layout(timed_line)
on_each_cable = pytest.mark.parametrize("layout", [PLAIN, TIMED], ids=["plain", "timed"])


def port(pair, name):
    """What `probes` takes in place of an HCA."""
    return replace(pair.left, link=name)


@pytest.mark.parametrize("fault", PACKET_FAULTS, ids=lambda it: it.split()[0])
@on_each_cable
def test_rc_recovers_from_each_packet_fault(network, layout, fault):
    with network.use(layout) as pair:
        uplink = port(pair, "leaf0/3")
        with (
            traffic.measure(pair.left) as left,
            traffic.measure(pair.right) as right,
            probes.injected(uplink, f"{fault} --probability 3% --seed 1") as sent,
            probes.injected(uplink, f"{fault} --probability 3% --seed 2 --received") as received,
        ):
            MIX.run_between(pair, seed=1, requests=100)

    assert min(sent["fired"], received["fired"]) > 3
    assert min(left[PACKET_FAULTS[fault]], right[PACKET_FAULTS[fault]]) > 0


@on_each_cable
@pytest.mark.parametrize(("side", "receiver"), [("", "spine0/1"), ("--received", "leaf0/3")])
def test_ibqueryerrors_finds_a_dirty_cable_and_no_other(network, layout, side, receiver):
    with network.use(layout) as pair:
        pair.left.run("ibqueryerrors -C hca0 -t 5000 --clear-errors", check=False)
        dirt = f"corrupt {side} --opcode send,write --every 7 --count 5"
        with probes.injected(port(pair, "leaf0/3"), dirt) as rule:
            MIX.run_between(pair, seed=1, requests=100)

        query = "ibqueryerrors -C hca0 -t 5000 --suppress PortXmitWait"
        report = pair.left.run(query, check=False).output

    assert rule["fired"] == 5
    (node,) = re.findall(r'^Errors for .*"(\w+)"', report, re.MULTILINE)
    ((number, counters),) = re.findall(r"port (\d+): (.*)", report)
    assert f"{node}/{number}" == receiver
    assert counters.strip() == "[SymbolErrorCounter == 5] [PortRcvErrors == 5]"


def test_port_down_takes_the_cable_away_while_the_rule_holds(network):
    def is_reachable():
        query = f"smpquery -C hca0 -t 200 nd {lid}"
        return pair.left.run(query, check=False).status == 0

    with network.use(PLAIN, keep=False) as pair:
        lid = pair.right.lid
        with probes.injected(port(pair, "leaf1/1"), "port-down") as rule:
            pair.right.wait_for_state("DOWN")
            assert not is_reachable()

        pair.right.wait_for_state("ACTIVE")
        wait_until(is_reachable, "a route")
        MIX.run_between(pair, seed=1, requests=10)

    assert rule["fired"] == 1


def test_refusals_name_their_cause(network):
    with network.use(PLAIN) as pair:
        for arguments, cause in {
            "capture leaf0/9": "leaf0/9 is no switch port with a cable",
            "capture leaf0/x": "a port is a number",
            "capture hca0/1": "name a device, or the cable's other end leaf0/1",
            "inject leaf0/3 port-down --port 2": "only for a device",
            "inject leaf0/3 drop --own -- true": "only for a device",
            "inject leaf0/3 create-qp": "switch",
        }.items():
            result = pair.left.run(f"softibctl {arguments}", check=False)
            assert (result.status, cause in result.output) == (1, True), result.output


def test_taps_end_with_their_switch(network):
    with network.use(TIMED, keep=False) as pair:
        spine = port(pair, "spine0/1")
        taps = [probes.listen(spine, "-w /dev/null"), probes.hold(spine, "delay --time 60s")]

        pair.left.run("cd /sys/kernel/config/softib; find spine0 -depth -type d -exec rmdir {} +")

        assert all(probes.records(each)[-1]["device_removed"] for each in taps)
