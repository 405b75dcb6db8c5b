# SPDX-License-Identifier: GPL-2.0
"""Boots a guest, builds an InfiniBand fat tree in it, and runs the stock tools on that."""

import re

from demo import present, show_perftest
from harness.driver import Driver
from harness.fabric import FAT_TREE, Fabric, ManagedPair
from harness.guest import Guest
from harness.waiting import wait_until


def run(guest: Guest, command: str, netns: str | None = None) -> str:
    print(f"\n{netns or ''}$ {command}", flush=True)
    output = guest.run(command, netns).output
    print(output, end="")
    return output


def show(guest: Guest) -> None:
    driver = Driver(guest, "softib")
    print("$ insmod softib.ko; modprobe ib_umad")
    driver.load()
    fabric = Fabric(driver)
    run(guest, f"softibctl fabric generate {FAT_TREE} > tree.net")
    run(guest, "softibctl fabric load tree.net")
    run(guest, "softibctl fabric show")

    fabric.settle()
    run(guest, "softibctl sm status")

    print("\n$ opensm &    # optional: the embedded manager gives way", flush=True)
    pair = ManagedPair(fabric.hca(0), fabric.hca(1), fabric, fabric.manage())
    print(pair.manager.log.splitlines()[-1])
    run(guest, "softibctl list")
    trace = f"ibtracert {pair.left.lid} {pair.right.lid}"
    (spine,) = re.findall(r"spine\d", run(guest, trace))
    show_perftest(pair, "ib_write_bw")

    run(guest, f"softibctl fabric unplug {spine}/2")

    def has_rerouted() -> bool:
        result = guest.run(trace, check=False)
        return result.status == 0 and spine not in result.output

    wait_until(has_rerouted, "OpenSM to find another way")
    run(guest, trace)

    print("\n$ modprobe ib_ipoib    # and the netdevs of hca0 and hca1 get a namespace each")
    pair = pair.with_ipoib()
    run(guest, f"ping -c 3 -w 60 {pair.right.ipv4}", pair.left.netns)


if __name__ == "__main__":
    present(show)
