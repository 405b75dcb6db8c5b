# SPDX-License-Identifier: GPL-2.0
"""An epoch lasts from loading the module until unloading it."""

from collections import Counter
from functools import partial
from random import Random

from harness import cleanup, fabric, shaping, topology
from harness.driver import Driver
from harness.fabric import Fabric, FabricPair
from harness.guest import Guest
from soaking import actors, schedule


class KernelComplaintError(Exception):
    """The kernel has warned, or has found a leak."""


def _require_no_complaint(guest: Guest) -> None:
    if complaints := guest.take_complaints():
        # The rest of a report may still have been on its way.
        raise KernelComplaintError("\n".join([*complaints, *guest.take_complaints()]))


def _build(driver: Driver) -> actors.World:
    roce = topology.veth_pair(driver)
    roce.left.run(actors.greeting(roce.right))
    subnet = Fabric(driver)
    subnet.generate(fabric.FAT_TREE, hcas=3)
    shaping.write(driver.guest, "spine1/2/peer", "")
    for end, words in actors.TUNNEL_ENDS.items():
        shaping.write(driver.guest, f"{end}/tunnel", words)
    subnet.settle()
    native = FabricPair(subnet.hca(0), subnet.hca(1), subnet)
    return actors.World(roce, native, int(driver.guest.run("nproc").output))


def run(guest: Guest, force_tasklets: bool, seconds: float, seed: str) -> Counter[str]:
    """Returns how many turns each actor has had. The seed fixes their choices, not the timing."""
    driver = Driver(guest, "softib")
    driver.load(f"force_tasklets={int(force_tasklets)}")
    world = _build(driver)
    watch = partial(_require_no_complaint, guest)
    cast = {
        actor.__name__: partial(actor, world, Random(f"{seed} {actor.__name__}"))
        for actor in actors.ALL
    }

    turns = schedule.run(cast, seconds, watch)
    turns += schedule.run({"unloading": partial(actors.unloading, world, Random(seed))}, 0, watch)

    cleanup.reset(guest)
    if leaks := cleanup.find_leaks(guest):
        raise KernelComplaintError(leaks)
    watch()
    return turns
