# SPDX-License-Identifier: GPL-2.0
"""The guest's hosts, and the commands that give them their devices and addresses."""

import json
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from softib_run.errors import RunError
from softib_run.kernel import PAYLOAD

# RoCE then has the MTU of a cluster's ports, 4096.
ETHERNET_MTU = 9000
# The namespace of the bridge, so that no host has its netdevs.
LAN = "lan"


@dataclass(frozen=True)
class Node:
    index: int
    port: int | None
    """That of its HCA which has a cable. A RoCE host has none."""

    @property
    def name(self) -> str:
        return f"node{self.index}"

    @property
    def device(self) -> str:
        return f"{'hca' if self.port else 'rxe'}{self.index}"

    @property
    def ethernet_address(self) -> str:
        return f"10.0.0.{self.index + 1}"

    @property
    def address(self) -> str:
        """The one that rdma_cm can reach."""
        return f"10.1.0.{self.index + 1}" if self.port else self.ethernet_address


@dataclass(frozen=True)
class Run:
    """A command for root on a node."""

    node: Node
    argv: list[str]
    input: str = ""


@dataclass(frozen=True)
class Await:
    """Until a file of a node starts with the text."""

    node: Node
    file: str
    text: str


Step = Run | Await


def nodes(count: int, fabric: Path | None) -> list[Node]:
    if not fabric:
        return [Node(index, None) for index in range(count)]
    return [Node(index, port) for index, port in enumerate(_cabled_ports(fabric, count))]


def _cabled_ports(fabric: Path, count: int) -> list[int]:
    """A bad file is refused before the guest boots."""
    if not fabric.is_file():
        raise RunError(f"{fabric} is no regular file")
    show = [str(PAYLOAD / "bin/softibctl"), "fabric", "show", "--json", f"--hcas={count}"]
    result = subprocess.run([*show, str(fabric.resolve())], stdout=subprocess.PIPE, check=False)
    if result.returncode:
        raise RunError(f"{fabric} cannot be loaded")
    cables = {
        node["name"]: node["cables"]
        for node in json.loads(result.stdout)["nodes"]
        if node["type"] == "hca"
    }
    if len(cables) < count:
        raise RunError(f"{fabric} has adapters for {len(cables)} hosts, not for {count}")
    ports = []
    for name in (f"hca{index}" for index in range(count)):
        plugged = [int(number) for number, cable in cables[name].items() if cable["plugged"]]
        if not plugged:
            raise RunError(f"in {fabric}, the adapter that becomes {name} has no cable")
        ports.append(min(plugged))
    return ports


def _batch(node: Node, *lines: str, program: str = "ip", netns: str | None = None) -> Run:
    elsewhere = ["-netns", netns] if netns else []
    return Run(node, [program, *elsewhere, "-b", "-"], "".join(f"{line}\n" for line in lines))


def _uplinks(all_nodes: list[Node]) -> Iterator[Step]:
    """Each host gets a card of QEMU's network. The kernel has named them eth0, eth1 and so on."""
    moves = (f"link set eth{node.index} netns {node.name} name wan0" for node in all_nodes[::-1])
    yield _batch(all_nodes[0], *moves)
    for node in all_nodes:
        yield _batch(
            node,
            "link set wan0 up",
            "address add 10.0.2.15/24 dev wan0",
            "route add default via 10.0.2.2",
        )


def _cables(all_nodes: list[Node]) -> Iterator[Step]:
    first, mtu = all_nodes[0], f"mtu {ETHERNET_MTU}"
    if len(all_nodes) == 1:
        return
    lines = [f"link add switch {mtu} up type bridge mcast_snooping 0"]
    for node in all_nodes:
        peer = f"peer eth0 {mtu} netns {node.name}"
        lines.append(f"link add {node.name} {mtu} master switch up type veth {peer}")
    yield Run(first, ["ip", "netns", "add", LAN])
    yield _batch(first, *lines, netns=LAN)


def _ethernet(node: Node, is_alone: bool) -> Step:
    return _batch(
        node,
        *([f"link add eth0 mtu {ETHERNET_MTU} type dummy"] if is_alone else []),
        "link set lo up",
        f"address add {node.ethernet_address}/24 dev eth0",
        f"address add fd00::{node.index + 1}/64 dev eth0 nodad",
        "link set eth0 up",
    )


def _infiniband(all_nodes: list[Node], fabric: Path) -> Iterator[Step]:
    first, *others = all_nodes
    load = ["softibctl", "fabric", "load", f"--hcas={len(all_nodes)}", str(fabric.resolve())]
    yield Run(first, load)
    if others:
        moves = (f"dev set {node.device} netns {node.name}" for node in others)
        yield _batch(first, *moves, program="rdma")
    yield Run(first, ["modprobe", "ib_ipoib"])
    for node in all_nodes:
        netdev = f"ib{(node.port or 1) - 1}"
        yield _batch(node, f"address add {node.address}/24 dev {netdev}", f"link set {netdev} up")
    for node in all_nodes:
        yield Await(node, f"/sys/class/net/ib{(node.port or 1) - 1}/operstate", "up")


def _roce(all_nodes: list[Node]) -> Iterator[Step]:
    for node in all_nodes:
        yield Run(node, ["rdma", "link", "add", node.device, "type", "rxe", "netdev", "eth0"])
    for node in all_nodes:
        yield Await(node, f"/sys/class/infiniband/{node.device}/ports/1/state", "4: ACTIVE")


def steps(all_nodes: list[Node], fabric: Path | None, has_uplinks: bool) -> Iterator[Step]:
    if has_uplinks:
        yield from _uplinks(all_nodes)
    yield from _cables(all_nodes)
    for node in all_nodes:
        yield _ethernet(node, is_alone=len(all_nodes) == 1)
    yield from _infiniband(all_nodes, fabric) if fabric else _roce(all_nodes)


def hosts_file(all_nodes: list[Node]) -> str:
    lines = ["127.0.0.1 localhost", "::1 localhost ip6-localhost"]
    for node in all_nodes:
        lines += [f"{node.address} {node.name}", f"{node.ethernet_address} {node.name}-eth"]
    return "".join(f"{line}\n" for line in lines)
