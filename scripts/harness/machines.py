# SPDX-License-Identifier: GPL-2.0
"""Guests whose fabrics form one subnet, through tunnels."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import combinations

from harness import configfs
from harness.configfs import FABRIC
from harness.driver import Driver
from harness.fabric import Fabric, Hca
from harness.guest import Guest
from harness.hardware import Options
from harness.pool import GuestPool
from harness.waiting import wait_until

UDP_PORT = 14791
# Every guest has these names, so only the salt keeps their default GUIDs apart.
LOCAL_FABRIC = """
Switch 4 "switch"
[4] "host"[1]

Ca 1 "host"
[1] "switch"[4]
"""


@contextmanager
def joined_guests(pool: GuestPool, count: int) -> Iterator[list[Hca]]:
    """Gives the HCA of each of up to three guests, with IPoIB, once their tunnels are up.

    Each has a switch, whose port N + 1 has a tunnel to guest N. Each tunnel has an Ethernet cable
    to itself, so that any guest may die.
    """
    plugs = {}
    for one, other in combinations(range(count), 2):
        plugs[one, other], plugs[other, one] = socket.socketpair()
    pool.stop()
    with pool.room_for_a_guest(), ExitStack() as running:
        guests, ends = [], []
        for own in range(count):
            peers = [peer for peer in range(count) if peer != own]
            options = Options(cables={0x10 * (own + 1) + peer: plugs[own, peer] for peer in peers})
            guests.append(running.enter_context(Guest(pool.workspace, f"node{own}", None, options)))
            ends.append(_set_up(guests[own], own, peers))
        for own, peer in plugs:
            _wait_for_tunnel(guests[own], peer)
        yield [end.with_ipoib(None, own + 1) for own, end in enumerate(ends)]
        complaints = [line for guest in guests if guest.alive for line in guest.take_complaints()]
        if complaints:
            raise RuntimeError("\n".join(["the kernel complained:", *complaints]))


def _set_up(guest: Guest, own: int, peers: list[int]) -> Hca:
    driver = Driver(guest, "softib")
    driver.load()
    configfs.mount(guest)
    guest.run(f"modprobe virtio_net; hostname node{own}")
    fabric = Fabric(driver)
    fabric.load(LOCAL_FABRIC, hcas=1)
    for card, peer in enumerate(peers, 1):
        network, port = f"192.168.{own + peer}", f"{FABRIC}/switch/{peer + 1}"
        guest.run(
            f"ip address add {network}.{own + 1}/24 dev eth{card}\n"
            f"ip link set eth{card} mtu 9000 up; mkdir {port}"
        )
        to = f"{network}.{peer + 1}:{UDP_PORT}"
        guest.write(f"{port}/tunnel", f"to={to} token=not-a-secret port={UDP_PORT}\n")
    return fabric.hca(0)


def _wait_for_tunnel(guest: Guest, peer: int) -> None:
    status = f"{FABRIC}/switch/{peer + 1}/tunnel_status"
    wait_until(lambda: "state up" in guest.read(status), f"the tunnel to node{peer}")
