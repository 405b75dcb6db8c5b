# SPDX-License-Identifier: GPL-2.0
"""Each fault shows as the specification says: on a wire, within one device and across a fabric."""

import json
import re

import pytest

from harness import fabric, probes, tools, topology, traffic
from harness.cases import Case, each_case
from harness.shared_network import Layout
from harness.topology import Pair
from harness.waiting import wait_until

ROCE = Layout(topology.veth_pair)
NATIVE = Layout(fabric.embedded_pair)
TASKLETS = Layout(topology.veth_pair, module_parameters="force_tasklets=1")
MIX = Case("mix", "pipelined_mix")

# Each with a counter that it must raise at the receiver of the packets.
PACKET_FAULTS = {
    "drop": "out_of_seq_request",
    "duplicate": "duplicate_request",
    "delay --time 2ms": "out_of_seq_request",
    "reorder --time 1s": "out_of_seq_request",
    "corrupt": "icrc_errors",
}
each_packet_fault = pytest.mark.parametrize("fault", PACKET_FAULTS, ids=lambda it: it.split()[0])


def check_recovery(pair, fault):
    """Both ends send, so both meet the fault: what the left one sends, and what it receives."""
    symptom = PACKET_FAULTS[fault]
    with (
        traffic.measure(pair.left) as left,
        traffic.measure(pair.right) as right,
        probes.injected(pair.left, f"{fault} --probability 3% --seed 1") as sent,
        probes.injected(pair.left, f"{fault} --probability 3% --seed 2 --received") as received,
    ):
        MIX.run_between(pair, seed=1, requests=150)

    assert min(sent["fired"], received["fired"]) > 5
    assert min(left[symptom], right[symptom]) > 0


@each_case("faults")
def test_on_a_wire(network, case):
    with network.use(ROCE) as pair:
        case.run_between(pair)


@each_packet_fault
def test_rc_recovers_on_a_wire(network, fault):
    with network.use(ROCE) as pair:
        check_recovery(pair, fault)


@each_packet_fault
def test_rc_recovers_within_one_device(network, fault):
    with network.use(ROCE) as pair:
        check_recovery(Pair(pair.left, pair.left), fault)


def test_corruption_is_counted_within_one_device(network):
    with network.use(ROCE) as pair:
        Case("faults", "corrupt").run_between(Pair(pair.left, pair.left))


def test_a_refused_packet_counts_once(network):
    """The qdisc turns most packets down at first. A slow machine may also send some again."""
    with network.use(ROCE, keep=False) as pair:
        pair.left.run("tc qdisc add dev veth0 root tbf rate 2mbit burst 2kb limit 3kb")
        with (
            traffic.measure(pair.left) as grown,
            probes.injected(pair.left, "duplicate --opcode write --after 999999") as rule,
        ):
            tools.perftest(*pair.ends, "ib_write_bw -s 16384 -n 5 -u 24").wait()

        assert grown["send_deferred"] > 1
        # A last one may be waiting for room when the queue pair is destroyed.
        assert 5 * 16 <= rule["seen"] <= grown["sent_pkts"] + grown["send_err"] + 1


@each_case("faults")
def test_across_a_fabric(network, case):
    with network.use(NATIVE) as pair:
        case.run_between(pair)
        pair.fabric.settle()


@each_packet_fault
def test_rc_recovers_across_a_fabric(network, fault):
    with network.use(NATIVE) as pair:
        check_recovery(pair, fault)


def test_a_corrupt_mad_is_counted_where_it_arrives(network):
    def errors(pair, lid):
        text = pair.left.diagnose("perfquery", f"{lid} 1")
        return int(re.search(r"PortRcvErrors:\.*(\d+)", text)[1])

    with network.use(NATIVE) as pair:
        before = errors(pair, pair.right.lid), pair.right.counters()["icrc_errors"]
        with probes.injected(pair.left, "corrupt --qp 0 --count 1") as rule:
            query = pair.left.run(f"smpquery -C hca0 -t 200 ni {pair.right.lid}", check=False)

        assert rule["fired"] == 1
        # libibmad asks again if the kernel's timer beats its own, which is just as long.
        assert rule["seen"] > 1 or "timed out" in query.output
        assert errors(pair, pair.right.lid) == before[0] + 1
        assert pair.right.counters()["icrc_errors"] == before[1] + 1


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [("smp-send", "send failed; Input/output"), ("smp-reply", "timed out|timeout after")],
)
def test_smps_of_a_program(network, fault, complaint):
    with network.use(NATIVE) as pair:
        query = f"smpquery -C hca1 -t 200 -e nodeinfo {pair.left.lid}"
        result = pair.right.run(f"softibctl inject hca1 {fault} -- {query}", check=False)

        assert result.status != 0
        assert re.search(complaint, result.output)
        assert "Channel Adapter" in pair.right.diagnose("smpquery", f"nodeinfo {pair.left.lid}")


@pytest.mark.parametrize(("fault", "count"), [("smp-send", "failed"), ("smp-reply", "sent")])
def test_smps_of_the_embedded_manager(network, fault, count):
    with network.use(NATIVE) as pair:
        before = pair.fabric.settle()["smps"]
        with probes.injected(pair.left, f"{fault} --after 5 --every 7 --count 3") as rule:
            pair.left.run("softibctl sm sweep", check=False)
            after = pair.fabric.settle()["smps"]

        growth = {name: after[name] - before[name] for name in after}
        assert rule["fired"] == 3
        assert growth[count] - (growth["answered"] if count == "sent" else 0) == 3
        assert (after["outstanding"], after["on_the_wire"]) == (0, 0)
        tools.perftest(*pair.ends, "ib_write_bw -n 5").wait()


def test_top_follows_traffic_and_trouble(network):
    def view():
        output = pair.left.run("softibctl top --json --count 1 --interval 300ms").output
        devices = {device["name"]: device for device in json.loads(output)["devices"]}
        return devices if devices["hca0"]["qps"][0]["recent"]["naks_received"] else None

    with network.use(NATIVE) as pair, probes.injected(pair.left, "drop --probability 2%"):
        exchange = tools.perftest(*pair.ends, "ib_write_bw -s 65536 -n 1000000 -t 4")
        devices = wait_until(view, "NAKs in softibctl top")
        text = pair.left.run("softibctl top hca0 --count 1 --qps 1 --interval 300ms").output
        exchange.kill()

        sender, receiver = devices["hca0"]["qps"][0], devices["hca1"]["qps"][0]
        assert (sender["service"], sender["state"]) == ("RC", "RTS")
        assert sender["total"]["retransmissions"] > 0
        assert sender["total"]["sent_bytes"] > 1000 * sender["total"]["sent_packets"]
        assert receiver["total"]["naks_sent"] > 0
        assert devices["hca1"]["recent"]["received_packets"] > 0
        row = rf"  QP {sender['number']} RC RTS( +[\d.]+){{7}}"
        others = len(devices["hca0"]["qps"]) - 1
        assert re.fullmatch(rf"EACH SECOND.*\nhca0 .*\n{row}\n  and {others} more\n", text)


def test_rc_recovers_with_forced_tasklets(network):
    with network.use(TASKLETS) as pair:
        check_recovery(pair, "reorder --time 1s")
