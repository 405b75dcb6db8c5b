# SPDX-License-Identifier: GPL-2.0
"""Every packet of a capture carries the ICRC that an independent program computes.

Two ends with the same mistake agree with each other, so no other test would notice one.
"""

import re

import pytest
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP

from harness import tools
from harness.capture import captured, expected_icrc

# Between them: each amount of padding, each opcode below, and messages long enough for bursts.
COMMANDS = [
    "ib_send_bw -s 1",
    "ib_send_bw -s 2",
    "ib_send_bw -s 3",
    "ib_send_bw -s 1025",
    "ib_send_bw -s 20000",
    "ib_send_bw -s 3 -c UD",
    "ib_write_bw -s 1",
    "ib_write_bw -s 70001",
    "ib_write_bw -s 2 --write_with_imm",
    "ib_write_bw -s 1025 --write_with_imm",
    "ib_read_bw -s 3",
    "ib_read_bw -s 20002",
    "ib_atomic_bw -A CMP_AND_SWAP",
    "ib_atomic_bw -A FETCH_AND_ADD",
]
RC_OPCODES = set(range(0x15))
RC_SEND_WITH_IMMEDIATE = {0x03, 0x05}
UD_SEND_ONLY = 0x64
PERFTEST_OPCODES = RC_OPCODES - RC_SEND_WITH_IMMEDIATE | {UD_SEND_ONLY}

COUNT_OUTPUT = (
    "nft 'add table inet t; add chain inet t out { type filter hook output priority 0; };"
    " add rule inet t out udp dport 4791 counter'"
)


def test_icrc_reference_agrees_with_scapy():
    packet = bytes(IP(tos=3, id=7, ttl=9) / UDP(sport=50000) / BTH(opcode=4, psn=5) / b"data")

    assert expected_icrc(packet) == packet[-4:]


def capture(bridged, ip_version):
    """Runs the commands, and returns their packets as the bridge saw them."""
    with captured(bridged, "to-left", "middle") as packets:
        for command in COMMANDS:
            tools.perftest(*bridged.ends, f"{command} -n 5", ip_version).wait()
        sent = sum(end.counters()["sent_pkts"] for end in bridged.ends)

    assert len(packets) >= sent
    return packets


@pytest.mark.parametrize("ip_version", [4, 6], ids=["ipv4", "ipv6"])
def test_icrc_of_every_captured_packet(bridged, ip_version):
    bridged.left.run(COUNT_OUTPUT)

    packets = capture(bridged, ip_version)

    assert {packet[0] >> 4 for packet in packets} == {ip_version}
    assert max(map(len, packets)) <= 1500
    wrong = [packet.hex() for packet in packets if packet[-4:] != expected_icrc(packet)]
    assert not wrong, f"{len(wrong)} of {len(packets)} are wrong, the first: {wrong[0]}"

    bth = 28 if ip_version == 4 else 48
    assert {packet[bth] for packet in packets} == PERFTEST_OPCODES
    assert {packet[bth + 1] >> 4 & 3 for packet in packets} == {0, 1, 2, 3}, "pad counts"
    # The firewall counts an aggregate once, so this shows that segmented bursts were checked.
    skbs = int(re.search(r"packets (\d+)", bridged.left.run("nft list ruleset").output)[1])
    assert 0 < skbs < bridged.left.counters()["sent_pkts"]
