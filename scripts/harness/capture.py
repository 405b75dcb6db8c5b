# SPDX-License-Identifier: GPL-2.0
"""Captures RoCEv2 packets, and computes their ICRC independently of any driver."""

import signal
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from harness.topology import Pair
from harness.waiting import wait_until

FILE = "/tmp/capture"
FILE_HEADER, RECORD_HEADER, ETHERNET_HEADER = 24, 16, 14
MARKER = b"the end!"


@contextmanager
def captured(pair: Pair, netdev: str, netns: str | None = None) -> Iterator[list[bytes]]:
    """After the block, the list holds the IP packets that passed a netdev of the left guest."""
    guest = pair.left.guest
    tcpdump = guest.start(
        f"tcpdump -i {netdev} -Z root -B 65536 -U -w {FILE} udp port 4791 or icmp", netns
    )
    tcpdump.wait_for_output("listening on")
    packets: list[bytes] = []
    yield packets

    # tcpdump drops what it has buffered when it is stopped, so wait for a marker to come through.
    pair.left.run(f"ping -c 1 -p {MARKER.hex()} {pair.right.ipv4}")
    wait_until(lambda: MARKER in guest.read_bytes(FILE), "the end of the capture")
    tcpdump.kill(signal.SIGINT)
    tcpdump.wait()
    packets += (packet for packet in _ip_packets(guest.read_bytes(FILE)) if not _is_icmp(packet))


def _ip_packets(pcap: bytes) -> Iterator[bytes]:
    record = FILE_HEADER
    while record < len(pcap):
        length = int.from_bytes(pcap[record + 8 : record + 12], "little")
        frame = record + RECORD_HEADER
        record = frame + length
        yield pcap[frame + ETHERNET_HEADER : record]


def _is_icmp(packet: bytes) -> bool:
    return packet[0] >> 4 == 4 and packet[9] == 1


def expected_icrc(packet: bytes) -> bytes:
    """CRC-32 of eight bytes of ones and the IP packet, with ones in the fields that may change."""
    masked = bytearray(packet[:-4])
    if packet[0] >> 4 == 4:
        udp = 20
        variant = [1, 8, 10, 11]  # Type of service, TTL, checksum
    else:
        udp = 40
        masked[0] |= 0x0F
        variant = [1, 2, 3, 7]  # Traffic class, flow label, hop limit
    udp_checksum, bth_reserved = [udp + 6, udp + 7], [udp + 12]
    for offset in variant + udp_checksum + bth_reserved:
        masked[offset] = 0xFF
    return zlib.crc32(b"\xff" * 8 + masked).to_bytes(4, "little")
