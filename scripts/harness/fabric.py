# SPDX-License-Identifier: GPL-2.0
"""Native InfiniBand: fabrics, their HCAs, and IPoIB between them."""

import json
from dataclasses import dataclass, replace
from typing import Any, Self

from harness import topology
from harness.driver import Driver
from harness.endpoint import Endpoint
from harness.guest import Guest
from harness.opensm import OpenSm
from harness.topology import Pair
from harness.waiting import wait_until
from harness.workspace import CHECKOUT

FAT_TREE = "fat-tree --leaves 2 --spines 2 --adapters-per-switch 2"
FILES = CHECKOUT / "scripts/tests/files"
NET_FILE = "/tmp/fabric.net"
WITHOUT_MANAGER = "subnet_manager=0"


@dataclass(frozen=True)
class Hca(Endpoint):
    """Port 1 of a native device. Until it has IPoIB, its addresses are those of the loopback."""

    def _port(self, file: str) -> str:
        return self.guest.read(f"{self.sysfs}/ports/1/{file}")

    @property
    def lid(self) -> int:
        return int(self._port("lid"), 16)

    @property
    def guid(self) -> int:
        return int(self._port("gids/0").replace(":", "")[16:], 16)

    def gid_index(self, ip_version: int = 4) -> int:
        return 0

    def gid_option(self, flag: str, ip_version: int = 4) -> str:
        """By LID alone, or for version 6 with a global route header too."""
        return f"{flag} 0" if ip_version == 6 else ""

    def wait_for_state(self, state: str) -> None:
        wait_until(lambda: self.port_state == state, f"{self.link} to be {state}")

    def diagnose(self, tool: str, arguments: object = "") -> str:
        """Runs a tool of infiniband-diags from this port."""
        return self.guest.run(f"{tool} -C {self.link} -P 1 -t 5000 {arguments}").output

    def wait_for_ipoib(self) -> None:
        """It has a carrier once it has joined the broadcast group."""
        show = f"ip link show {self.netdev}"
        wait_until(lambda: "state UP" in self.run(show).output, f"a carrier on {self.netdev}")

    def with_ipoib(self, netns: str | None, host: int, mode: str = "datagram") -> "Hca":
        """Moves its netdev to a namespace that exists, and brings that up."""
        self.guest.run("modprobe ib_ipoib")
        # IPoIB warns if a join ends just as its netdev loses the carrier, and with it the qdisc.
        self.guest.allow_complaint("ipoib_mcast_join_finish:dev_queue_xmit failed to re-queue")
        netdevs = json.loads(self.guest.run("ip -json link show type ipoib").output)
        (netdev,) = (
            each["ifname"]
            for each in netdevs
            if each and each["address"].replace(":", "").endswith(f"{self.guid:016x}")
        )
        if mode != "datagram":
            self.guest.write(f"/sys/class/net/{netdev}/mode", f"{mode}\n")
        if netns:
            self.guest.run(f"ip link set {netdev} netns {netns}")
        end = replace(self, netns=netns, netdev=netdev, ipv4=f"10.0.0.{host}", ipv6=f"fd00::{host}")
        end.configure_netdev(mtu={"datagram": 2044, "connected": 65520}[mode])
        if mode == "connected":
            self.guest.before_reset.append(end._close_connections)
        return end

    def _close_connections(self) -> None:
        """When its device goes, IPoIB frees its CQs without waiting for the work that frees QPs."""
        self.run(f"ip link set {self.netdev} down")
        listing = f"rdma resource show qp link {self.link} type RC"
        wait_until(lambda: "ib_ipoib" not in self.run(listing).output, "IPoIB's connections to go")


class Fabric:
    """That of one guest, which starts empty."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.guest.run("modprobe ib_umad; ip link set lo up")

    @property
    def guest(self) -> Guest:
        return self.driver.guest

    def control(self, arguments: str) -> str:
        return self.guest.run(f"softibctl fabric {arguments}").output

    def load(self, text: str, hcas: int) -> None:
        self.guest.write(NET_FILE, text)
        self.control(f"load {NET_FILE} --hcas {hcas}")

    def generate(self, shape: str, hcas: int) -> None:
        self.control(f"generate {shape} | softibctl fabric load - --hcas {hcas}")

    def nodes(self) -> dict[str, dict[str, Any]]:
        return {node["name"]: node for node in json.loads(self.control("show --json"))["nodes"]}

    def hca(self, number: int) -> Hca:
        end = Hca(self.driver, None, "lo", f"hca{number}", "127.0.0.1", "::1")
        if not self.guest.read(f"{end.sysfs}/fw_ver").startswith("softib"):
            raise RuntimeError(f"{end.link} is not softib's")
        return end

    def add_link(self, number: int) -> Hca:
        self.guest.run(f"rdma link add hca{number} type softib netdev lo")
        return self.hca(number)

    def status(self) -> dict[str, Any]:
        return dict(json.loads(self.guest.run("softibctl sm status --json").output))

    def settle(self) -> dict[str, Any]:
        """Waits until the embedded manager has done everything, and returns its status."""

        def at_rest() -> dict[str, Any] | None:
            status = self.status()
            is_done = status["last_sweep"] and status["last_sweep"]["complete"]
            return status if is_done and not status["busy"] else None

        return wait_until(at_rest, "the embedded manager to rest")

    def manage(self, options: str = "") -> OpenSm:
        """Starts OpenSM on hca0, and waits until the subnet is up."""
        manager = OpenSm(self.guest, self.hca(0).guid, options)
        manager.wait_for("SUBNET UP")
        return manager


@dataclass(frozen=True)
class FabricPair(Pair):
    """hca0, where the manager is, and hca1. In `FAT_TREE`, three switches lie between them."""

    left: Hca
    right: Hca
    fabric: Fabric

    @property
    def ends(self) -> tuple[Hca, Hca]:
        return self.left, self.right

    def with_ipoib(self, mode: str = "datagram") -> Self:
        """In the namespaces "left" and "right"."""
        topology.add_namespaces(self.fabric.guest, "left", "right")
        left, right = self.left.with_ipoib("left", 1, mode), self.right.with_ipoib("right", 2, mode)
        left.wait_for_ipoib()
        right.wait_for_ipoib()
        return replace(self, left=left, right=right)


@dataclass(frozen=True)
class ManagedPair(FabricPair):
    """With OpenSM."""

    manager: OpenSm


def embedded_pair(driver: Driver, shape: str | None = FAT_TREE) -> FabricPair:
    """With no daemon. Without a shape, the two are on the default switch."""
    fabric = Fabric(driver)
    if shape:
        fabric.generate(shape, hcas=2)
    ends = [fabric.hca(number) if shape else fabric.add_link(number) for number in (0, 1)]
    fabric.settle()
    return FabricPair(ends[0], ends[1], fabric)


def managed_pair(driver: Driver, shape: str = FAT_TREE, options: str = "") -> ManagedPair:
    """The other adapters are stubs. `options` are OpenSM's."""
    fabric = Fabric(driver)
    fabric.generate(shape, hcas=2)
    return ManagedPair(fabric.hca(0), fabric.hca(1), fabric, fabric.manage(options))


def partitioned_pair(driver: Driver, enforcement: str = "off") -> ManagedPair:
    """With four LIDs a port. `enforcement` says in which directions the switches check P_Keys.

    hca0 is a full member of partitions 1 and 3, and hca1 a limited one of 1. Both are limited
    members of partition 2.
    """
    fabric = Fabric(driver)
    fabric.generate(FAT_TREE, hcas=2)
    left, right = fabric.hca(0), fabric.hca(1)
    fabric.guest.write(
        "/tmp/partitions.conf",
        "Default=0x7fff, ipoib : ALL=full;\n"
        f"one=1, ipoib : {left.guid:#x}=full, {right.guid:#x}=limited;\n"
        "two=2 : ALL_CAS=limited;\n"
        f"three=3 : {left.guid:#x}=full;\n",
    )
    options = f"--lmc 2 --Pconfig /tmp/partitions.conf --part_enforce {enforcement}"
    return ManagedPair(left, right, fabric, fabric.manage(options))


def lone_hca(driver: Driver) -> Hca:
    """One on the default switch, with IPoIB in the initial namespace, for what talks to itself."""
    fabric = Fabric(driver)
    end = fabric.add_link(0).with_ipoib(None, 1)
    end.wait_for_ipoib()
    return end
