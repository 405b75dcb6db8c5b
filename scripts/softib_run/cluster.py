# SPDX-License-Identifier: GPL-2.0
"""The guest's hosts, and the commands that give them their devices and addresses."""

import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from softib_run.errors import RunError
from softib_run.fabric import Fabric
from softib_run.kernel import PAYLOAD
from softib_run.plan import Await, Launch, Run, Step

COMMANDS = "/run/softib/bin"
"""First in the command's PATH."""
TOOLS = "/run/softib/tools"
"""Last in it, for a host that lacks them."""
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
        return _ethernet_address(self.index)

    @property
    def address(self) -> str:
        """The one that rdma_cm can reach."""
        return f"10.1.0.{self.index + 1}" if self.port else self.ethernet_address

    def as_root(self, *argv: str) -> Launch:
        return Launch(argv, {"PATH": f"{COMMANDS}:{TOOLS}"}, node=self.name)


def _ethernet_address(index: int) -> str:
    return f"10.0.0.{index + 1}"


def nodes(count: int, fabric: Fabric | None) -> list[Node]:
    return [Node(index, fabric.cabled_port(index) if fabric else None) for index in range(count)]


def check_profile(like: str) -> None:
    """A bad profile is refused before the guest boots, and the notes on a good one are shown."""
    # The guest reads the file again, and a pipe would be empty by then.
    if like == "-" or (Path(like).exists() and not (Path(like).is_file() or Path(like).is_dir())):
        raise RunError(f"{like} is no regular file")
    show = [str(PAYLOAD / "bin/softibctl"), "profile", "show", "--", like]
    if subprocess.run(show, stdout=subprocess.DEVNULL, check=False).returncode:
        raise RunError(f"the profile {like} cannot be used")


def _with_profile(node: Node, like: str | None, *argv: str) -> Run:
    """A profile's file may be relative to the caller's folder."""
    if like is None:
        return Run(node.as_root(*argv))
    return Run(replace(node.as_root(*argv, f"--like={like}"), folder=Path.cwd()))


def _batch(node: Node, *lines: str, program: str = "ip", netns: str | None = None) -> Run:
    elsewhere = ["-netns", netns] if netns else []
    return Run(node.as_root(program, *elsewhere, "-b", "-"), "".join(f"{line}\n" for line in lines))


def _uplinks(all_nodes: list[Node], first_card: int) -> Iterator[Step]:
    """Each host gets a card of QEMU's network."""
    cards = enumerate(all_nodes, first_card)
    moves = [f"link set eth{number} netns {node.name} name wan0" for number, node in cards]
    yield _batch(all_nodes[0], *reversed(moves))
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
        yield _batch(first, f"link add eth0 {mtu} type dummy")
        return
    lines = [f"link add switch {mtu} up type bridge mcast_snooping 0"]
    for node in all_nodes:
        peer = f"peer eth0 {mtu} netns {node.name}"
        lines.append(f"link add {node.name} {mtu} master switch up type veth {peer}")
    yield Run(first.as_root("ip", "netns", "add", LAN))
    yield _batch(first, *lines, netns=LAN)


def _ethernet(node: Node) -> Step:
    return _batch(
        node,
        "link set lo up",
        f"address add {node.ethernet_address}/24 dev eth0",
        f"address add fd00::{node.index + 1}/64 dev eth0 nodad",
        f"link set eth0 mtu {ETHERNET_MTU} up",
    )


def _tunnels(node: Node, fabric: Fabric) -> Iterator[Step]:
    """A guest that joins may become the master, so IPoIB waits for the guest's neighbours."""
    yield from fabric.share(node.index, _ethernet_address)
    for tunnel in fabric.tunnels(node.index):
        if tunnel.comes_up:
            yield Await(node.name, f"{tunnel.folder}/tunnel_status", "state up")


def _infiniband(all_nodes: list[Node], fabric: Fabric, like: str | None) -> Iterator[Step]:
    first, *others = all_nodes
    load = ["softibctl", "fabric", "load", f"--hcas={fabric.hosts}", str(fabric.file.resolve())]
    yield _with_profile(first, like, *load)
    if len(all_nodes) < fabric.hosts:
        yield from _tunnels(first, fabric)
    if others:
        moves = (f"dev set {node.device} netns {node.name}" for node in others)
        yield _batch(first, *moves, program="rdma")
    yield Run(first.as_root("modprobe", "ib_ipoib"))
    for node in all_nodes:
        netdev = f"ib{(node.port or 1) - 1}"
        yield _batch(node, f"address add {node.address}/24 dev {netdev}", f"link set {netdev} up")
    for node in all_nodes:
        yield Await(node.name, f"/sys/class/net/ib{(node.port or 1) - 1}/operstate", "up")


def _roce(all_nodes: list[Node], like: str | None) -> Iterator[Step]:
    for node in all_nodes:
        plain = ["rdma", "link", "add", node.device, "type", "rxe", "netdev", "eth0"]
        limited = ["softibctl", "link", "add", node.device, "--netdev=eth0"]
        yield _with_profile(node, like, *(plain if like is None else limited))
    for node in all_nodes:
        yield Await(node.name, f"/sys/class/infiniband/{node.device}/ports/1/state", "4: ACTIVE")


def steps(
    own: list[Node], fabric: Fabric | None, like: str | None, has_peers: bool, has_uplinks: bool
) -> Iterator[Step]:
    """For the hosts of one guest. If it has peers, its first card leads to them."""
    drivers = ["virtio_net"] if has_peers or has_uplinks else []
    yield Run(own[0].as_root("modprobe", "--all", "softib", "rdma_ucm", "ib_umad", *drivers))
    if has_uplinks:
        yield from _uplinks(own, first_card=int(has_peers))
    if not has_peers:
        yield from _cables(own)
    yield from map(_ethernet, own)
    yield from _infiniband(own, fabric, like) if fabric else _roce(own, like)


def hosts_file(all_nodes: list[Node]) -> str:
    lines = ["127.0.0.1 localhost", "::1 localhost ip6-localhost"]
    for node in all_nodes:
        lines += [f"{node.address} {node.name}", f"{node.ethernet_address} {node.name}-eth"]
    return "".join(f"{line}\n" for line in lines)
