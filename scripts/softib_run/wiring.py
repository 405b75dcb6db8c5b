# SPDX-License-Identifier: GPL-2.0
"""The virtual machines of a run, and the cables between them."""

import socket
from collections.abc import Iterator
from pathlib import Path

from softib_run.cluster import Node
from softib_run.kernel import PAYLOAD, Kernel
from softib_run.options import Options
from softib_run.qemu import Hardware, Share, card

HUGE_PAGE_MIB = 2
FIRST_UPLINK_ADDRESS = 0x80


def plug(name: str, end: socket.socket) -> list[str]:
    return ["-netdev", f"stream,id={name},server=off,addr.type=fd,addr.str={end.fileno()}"]


def _lan(count: int) -> Iterator[tuple[list[str], list[socket.socket]]]:
    """Each guest's arguments and sockets. The hub is in the first QEMU, which outlives the rest."""
    cables = [socket.socketpair() for _ in range(count - 1)]
    hub = ["-netdev", "hubport,id=lan,hubid=0", *card("lan", 1)] if cables else []
    for index, (near, _) in enumerate(cables):
        hub += plug(f"cable{index}", near)
        hub += ["-netdev", f"hubport,id=port{index},hubid=0,netdev=cable{index}"]
    yield hub, [near for near, _ in cables]
    for address, (_, far) in enumerate(cables, 2):
        yield [*plug("lan", far), *card("lan", address)], [far]


def _uplinks(nodes: list[Node]) -> Iterator[str]:
    for node in nodes:
        yield from ("-netdev", f"user,id=wan{node.index},ipv6=off")
        yield from card(f"wan{node.index}", FIRST_UPLINK_ADDRESS + node.index)


def hardware(
    guests: list[list[Node]], options: Options, kernel: Kernel, kvm: bool
) -> Iterator[Hardware]:
    """Each guest is given as the hosts that it holds."""
    for nodes, (arguments, sockets) in zip(guests, _lan(len(guests)), strict=True):
        parameters = [
            # Huge pages are there for whoever asks, and cost nothing until then.
            f"sysctl.vm.nr_overcommit_hugepages={options.memory // HUGE_PAGE_MIB}",
            # Each host then sees only its own device.
            *(["ib_core.netns_mode=0"] if len(nodes) > 1 else []),
            *([] if options.fast else ["softib.read_late=1"]),
            *options.append,
        ]
        yield Hardware(
            kernel,
            PAYLOAD / "bin/softib-guest",
            options.cpus,
            options.memory,
            kvm,
            parameters,
            shares=[Share("payload", PAYLOAD), Share("work", Path.cwd(), is_writable=True)],
            arguments=[*arguments, *_uplinks(nodes if options.net else [])],
            sockets=sockets,
        )
