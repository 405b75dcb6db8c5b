# SPDX-License-Identifier: GPL-2.0
"""Boots a guest, loads softib and shows unmodified perftest running between two namespaces."""

import sys
from collections.abc import Callable

from harness import tools, topology
from harness.driver import Driver
from harness.guest import Guest
from harness.topology import Pair
from harness.workspace import Workspace, built_module
from softib_run.host import kvm_obstacle

COMMANDS = (
    "ib_write_bw -n 2000",
    "ib_read_bw -n 2000",
    "ib_send_bw -n 2000",
    "ib_send_lat -s 64",
    "ib_atomic_bw",
)


def show_perftest(pair: Pair, command: str) -> None:
    exchange = tools.perftest(pair.left, pair.right, command)
    print(f"\n{pair.right.netns or ''}$ {exchange.server.description} &")
    print(f"{pair.left.netns or ''}$ {exchange.client.description}", flush=True)
    output = exchange.wait()
    print(output[output.index(" #bytes") :].rstrip("-\n"))


def show_roce(guest: Guest) -> None:
    print(f"$ uname -r\n{guest.run('uname -r').output}")
    driver = Driver(guest, "softib")
    print("$ insmod softib.ko")
    driver.load()
    pair = topology.veth_pair(driver)
    for end in pair.ends:
        print(f"{end.netns}$ {end.add_link_command}")
    for end in pair.ends:
        command = f"rdma link show {end.link}/1"
        print(f"{end.netns}$ {command}\n{end.run(command).output.strip()}")

    for command in COMMANDS:
        show_perftest(pair, command)


def present(show: Callable[[Guest], None]) -> None:
    how = "under emulation, which is many times slower than KVM" if kvm_obstacle() else "with KVM"
    print(f"Booting Debian's stock kernel in QEMU {how}.\n", flush=True)
    with Workspace(module=built_module("stock")) as workspace, Guest(workspace) as guest:
        show(guest)
        if complaints := guest.take_complaints():
            sys.exit("\n".join(["The kernel complained:", *complaints]))


if __name__ == "__main__":
    present(show_roce)
