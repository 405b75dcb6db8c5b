# SPDX-License-Identifier: GPL-2.0
"""RoCE congestion control: against a scripted peer, and through a router that marks ECN."""

import subprocess
from functools import partial

import pytest

from harness import bottleneck, capture, tools, topology
from harness.cases import each_case
from harness.shared_network import Layout

BRIDGED = Layout(topology.bridged_pair)
ROUTED = Layout(partial(bottleneck.routed_pair, megabits=8, marker=bottleneck.CODEL))
CNP = 0x81


@each_case("congestion")
@pytest.mark.parametrize("ip_version", [4, 6], ids=["ipv4", "ipv6"])
def test_scripted(network, case, ip_version):
    with network.use(BRIDGED) as pair:
        case.run_between(pair, ip_version)


@pytest.mark.parametrize(("verb", "ip_version"), [("write", 4), ("read", 6)])
def test_a_router_slows_the_sender_down(network, verb, ip_version):
    with network.use(ROUTED) as pair:
        before = [end.counters() for end in pair.ends]
        client, server = pair.ends if verb == "write" else pair.ends[::-1]

        tools.perftest(client, server, f"ib_{verb}_bw -n 10 -u 18", ip_version).wait()

        sender, receiver = (
            {name: value - old[name] for name, value in end.counters().items()}
            for end, old in zip(pair.ends, before, strict=True)
        )
        assert receiver["np_ecn_marked_roce_packets"] >= receiver["np_cnp_sent"] > 0
        assert receiver["np_cnp_sent"] >= sender["rp_cnp_handled"] > 0
        assert sender["np_cnp_sent"] == sender["rp_cnp_ignored"] == 0
        assert sender["send_deferred"] > 0


def test_tshark_decodes_the_cnps(network):
    with network.use(ROUTED) as pair:
        with capture.captured(pair, "to-left", bottleneck.ROUTER) as packets:
            tools.perftest(*pair.ends, "ib_write_bw -n 10 -u 18").wait()
        pcap = pair.left.guest.read_bytes(capture.FILE)

    cnps = [packet for packet in packets if packet[28] == CNP]
    assert cnps
    assert all(packet[-4:] == capture.expected_icrc(packet) for packet in cnps)
    is_cnp = f"infiniband.bth.opcode == {CNP} && infiniband.bth.psn == 0 && !_ws.malformed"
    command = ["tshark", "-r", "-", "-Y", is_cnp]
    lines = subprocess.run(command, input=pcap, check=True, capture_output=True).stdout.splitlines()
    assert len(lines) == len(cnps)
