# SPDX-License-Identifier: GPL-2.0
"""Sends checked data from the namespace "left" to addresses in "right":

    ip_traffic.py good|bad ADDRESS...

"good" uses TCP and UDP. "bad" sends UDP over IPv4 with wrong checksums, none of which may arrive.
"""

import os
import random
import socket
import struct
import sys
import threading
from pathlib import Path

HANG_SECONDS = 60
STREAM_BYTES = 2 << 20
# The last two need fragments, unless the link is in connected mode.
DATAGRAM_SIZES = 0, 1, 1001, 1996, 9000, 60000


def open_in(netns: str, address: str, kind: int, protocol: int = 0) -> socket.socket:
    with Path("/run/netns", netns).open() as namespace:
        os.setns(namespace, os.CLONE_NEWNET)
    opened = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind, protocol)
    opened.settimeout(HANG_SECONDS)
    return opened


def listen(address: str, kind: int) -> socket.socket:
    server = open_in("right", address, kind)
    server.bind((address, 0))
    return server


def require_equal(received: bytes, sent: bytes) -> None:
    if received != sent:
        sys.exit(f"sent {len(sent)} bytes, but {len(received)} others arrived: {received[:32]!r}")


def stream(address: str) -> None:
    server, client = (
        listen(address, socket.SOCK_STREAM),
        open_in("left", address, socket.SOCK_STREAM),
    )
    server.listen()
    client.connect(server.getsockname())
    data = random.randbytes(STREAM_BYTES)
    threading.Thread(target=client.sendall, args=[data], daemon=True).start()
    connection, _ = server.accept()
    connection.settimeout(HANG_SECONDS)
    require_equal(connection.makefile("rb").read(len(data)), data)


def datagrams(address: str) -> None:
    server, client = listen(address, socket.SOCK_DGRAM), open_in("left", address, socket.SOCK_DGRAM)
    for data in map(random.randbytes, DATAGRAM_SIZES):
        client.sendto(data, server.getsockname())
        require_equal(server.recv(1 << 16), data)


def bad_datagrams(address: str) -> None:
    server, client = listen(address, socket.SOCK_DGRAM), open_in("left", address, socket.SOCK_DGRAM)
    forger = open_in("left", address, socket.SOCK_RAW, socket.IPPROTO_UDP)
    for number in range(20):
        data = b"good %d" % number
        client.sendto(data, server.getsockname())
        require_equal(server.recv(100), data)
        forger.sendto(
            struct.pack("!4H4s", 1, server.getsockname()[1], 12, 0xBAD, b"bad!"), (address, 0)
        )


if __name__ == "__main__":
    for each in sys.argv[2:]:
        for check in {"good": [stream, datagrams], "bad": [bad_datagrams]}[sys.argv[1]]:
            check(each)
