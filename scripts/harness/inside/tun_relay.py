# SPDX-License-Identifier: GPL-2.0
"""Carries the packets of the netdev "top" over UDP, as a VPN does: tun_relay.py tun|tap OWN PEER"""

import fcntl
import os
import select
import socket
import struct
import sys

TUNSETIFF = 0x400454CA
FLAGS = {"tun": 0x1001, "tap": 0x1002}
PORT = 7000
MAX_PACKET = 2048


def main(mode: str, own: str, peer: str) -> None:
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", b"top", FLAGS[mode]))
    wire = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    wire.bind((own, PORT))
    while True:
        ready, _, _ = select.select([device, wire.fileno()], [], [])
        if device in ready:
            wire.sendto(os.read(device, MAX_PACKET), (peer, PORT))
        if wire.fileno() in ready:
            os.write(device, wire.recv(MAX_PACKET))


if __name__ == "__main__":
    main(*sys.argv[1:])
