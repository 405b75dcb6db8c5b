# SPDX-License-Identifier: GPL-2.0
"""What each of many links costs."""

import time

from benchmark.measures import Figures, program
from benchmark.memory import kernel_kib
from harness import cleanup
from harness.driver import Driver
from harness.endpoint import Endpoint
from harness.topology import Pair, add_namespaces, run_ip_batch

LINKS = 64
CONTAINERS = 100


def _timed_batch(driver: Driver, commands: list[str]) -> float:
    driver.guest.write("/tmp/rdma.batch", "".join(f"{command}\n" for command in commands))
    started = time.monotonic()
    driver.guest.run("rdma -b /tmp/rdma.batch")
    return time.monotonic() - started


def _seconds_each(driver: Driver, count: int) -> float:
    """To add and to delete. In between, each carries a message."""
    cleanup.reset(driver.guest)
    ends = [
        Endpoint(driver, None, f"lower{n}", f"rxe{n}", f"10.2.{n}.1", f"fd02:{n}::1")
        for n in range(count)
    ]
    driver.guest.run("modprobe dummy numdummies=0")
    run_ip_batch(
        driver.guest, *(f"link add {end.netdev} type dummy\n{end.ip_batch()}" for end in ends)
    )

    seconds = _timed_batch(
        driver, [f"link add {end.link} type rxe netdev {end.netdev}" for end in ends]
    )
    for end in ends:
        program("scale one_write")(Pair(end, end))
    # In a batch, `rdma` knows the devices that existed at its start.
    seconds += _timed_batch(driver, [f"link delete {end.link}" for end in ends])
    return seconds / count


def links(pair: Pair) -> Figures:
    driver = pair.left.driver
    # A slow first use would flatter the growth.
    _seconds_each(driver, 1)
    few, many = _seconds_each(driver, LINKS // 10), _seconds_each(driver, LINKS)
    return {"seconds": many, "growth": many / few}


def containers(pair: Pair) -> Figures:
    """Each is a namespace with a link, whose sysfs files the RDMA core repeats in all others."""
    driver = pair.left.driver
    cleanup.reset(driver.guest)
    driver.guest.run("modprobe dummy numdummies=0")
    before = kernel_kib(driver.guest)
    ends = [
        Endpoint(driver, f"pod{n}", "eth0", f"rxe{n}", f"10.2.{n}.1", f"fd02:{n}::1")
        for n in range(CONTAINERS)
    ]
    add_namespaces(driver.guest, *(f"pod{n}" for n in range(CONTAINERS)))
    for end in ends:
        run_ip_batch(driver.guest, f"link add eth0 type dummy\n{end.ip_batch()}", netns=end.netns)
        end.add_link()
    mebibytes = (kernel_kib(driver.guest) - before) / 1024
    program("scale one_write")(Pair(ends[-1], ends[-1]))
    for end in ends:
        end.delete_link()
    return {"mebibytes": mebibytes}
