# SPDX-License-Identifier: GPL-2.0
"""Timed cables and tunnels through configfs, and the flows that load them."""

import re
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from harness import configfs, fabric, tools, topology
from harness.configfs import FABRIC
from harness.driver import Driver
from harness.endpoint import Endpoint
from harness.fabric import Fabric, FabricPair, Hca
from harness.guest import Guest, Result
from harness.opensm import OpenSm
from harness.waiting import wait_until

TOKEN = "correct-horse"
TUNNEL_PORT = 14791


def write(guest: Guest, path: str, text: str, netns: str = "", check: bool = True) -> Result:
    """`path` is such as "left/1/shape". A failure's output has the error's name."""
    configfs.mount(guest)
    enter = f"nsenter --net=/run/netns/{netns}" if netns else ""
    folder = f"{FABRIC}/{path.rpartition('/')[0]}"
    command = f"mkdir -p {folder}; echo {shlex.quote(text)} | {enter} tee {FABRIC}/{path}"
    return guest.run(command, check=check)


def read(guest: Guest, path: str) -> str:
    guest.run(f"mkdir -p {FABRIC}/{path.rpartition('/')[0]}")
    return guest.read(f"{FABRIC}/{path}").strip()


def shape(guest: Guest, port: str, words: str) -> None:
    write(guest, f"{port}/shape", words)


def tunnel_status(guest: Guest, port: str) -> dict[str, str]:
    return dict(line.split() for line in read(guest, f"{port}/tunnel_status").splitlines())


def two_switches(driver: Driver, left: int, right: int, joined: bool = True) -> Fabric:
    """The switches "left" and "right" have this many HCAs, on their first ports.

    The HCAs are numbered from left to right. A cable between the ports 8 makes them `joined`.
    """
    places = [("left", n + 1) for n in range(left)] + [("right", n + 1) for n in range(right)]
    lines = []
    for switch, other in ("left", "right"), ("right", "left"):
        lines.append(f'Switch 8 "{switch}"')
        lines += [f'[{port}] "hca{n}"[1]' for n, (at, port) in enumerate(places) if at == switch]
        lines += [f'[8] "{other}"[8]'] * joined
    for number, (switch, port) in enumerate(places):
        lines += [f'Hca 1 "hca{number}"', f'[1] "{switch}"[{port}]']
    subnet = Fabric(driver)
    subnet.load("\n".join([*lines, ""]), hcas=len(places))
    subnet.settle()
    return subnet


def timed_pair(driver: Driver) -> FabricPair:
    """Across a fat tree with timed cables of all kinds, and a plain one."""
    pair = fabric.embedded_pair(driver)
    shape(driver.guest, "hca0/1", "rate=2gbit")
    for spine in "spine0", "spine1":
        shape(driver.guest, f"{spine}/1", "rate=400mbit delay=200us")
    shape(driver.guest, "hca1/1", "delay=100us")
    return pair


def tunnelled_pair(driver: Driver, ip_version: int = 4) -> FabricPair:
    """Two switches with a tunnel between their ports 8, over a veth that has to fragment.

    The tunnel's ends are in the namespaces "near" and "far", whose netdevs have the same names.
    """
    near, far = (
        Endpoint(driver, name, name, "", f"10.1.0.{host}", f"fd01::{host}")
        for host, name in enumerate(("near", "far"), 1)
    )
    topology.add_namespaces(driver.guest, "near", "far")
    driver.guest.run(topology.veth_command(near, far))
    topology.Pair(near, far).configure_netdevs()
    near.run(f"ping -c 1 -w 100 {far.address(ip_version)}")
    subnet = two_switches(driver, 1, 1, joined=False)
    for switch, end, peer in ("left", near, far), ("right", far, near):
        address = peer.ipv4 if ip_version == 4 else f"[{peer.ipv6}]"
        words = f"to={address}:{TUNNEL_PORT} token={TOKEN}"
        write(driver.guest, f"{switch}/8/tunnel", words, end.netdev)
    wait_for_one_subnet(subnet)
    return FabricPair(subnet.hca(0), subnet.hca(1), subnet)


def wait_for_one_subnet(subnet: Fabric) -> None:
    wait_until(lambda: len(subnet.settle()["managers"]) == 1, "the subnets to merge")


def port_counter(hca: Hca, name: str, arguments: str = "") -> int:
    """One of perfquery's, by default for the HCA's own port."""
    return int(re.findall(rf"{name}:\.*(\d+)", hca.diagnose("perfquery", arguments))[0])


def switch_lid(hca: Hca, path: str = "0,1") -> int:
    return int(re.findall(r"Lid:\.+(\d+)", hca.diagnose("smpquery", f"-D portinfo {path} 0"))[0])


@dataclass(frozen=True)
class Flow:
    """Endless 64 KiB WRITEs."""

    source: Hca
    destination: Hca
    sl: int = 0

    def start(self) -> tools.Exchange:
        # A timeout of a second outlasts any queue.
        command = f"ib_write_bw -s 65536 -t 16 -u 18 -D 1000 -S {self.sl}"
        before = self.source.counters()["sent_bytes"]
        exchange = tools.perftest(self.source, self.destination, command)

        def flows() -> bool:
            exchange.client.require_running()
            # An SM on the same HCA sends a little too.
            return self.source.counters()["sent_bytes"] >= before + 65536

        wait_until(flows, f"{self.source.link} to send")
        return exchange


@contextmanager
def flowing(*flows: Flow) -> Iterator[None]:
    with ExitStack() as running:
        exchanges = [flow.start() for flow in flows]
        for exchange in exchanges:
            running.callback(exchange.kill)
        yield
        for exchange in exchanges:
            exchange.client.require_running()


def sent_rates(hcas: list[Hca], seconds: float) -> list[float]:
    """The Mbit/s that leave each port, by its PMA's counter and the guest's clock."""
    files = " ".join(f"{hca.sysfs}/ports/1/counters/port_xmit_data" for hca in hcas)
    sample = f"cat {files} /proc/uptime | cut -d ' ' -f 1"
    numbers = hcas[0].guest.run(f"{sample}; sleep {seconds}; {sample}").output.split()
    *words, elapsed = (
        float(after) - float(before)
        for before, after in zip(numbers[: len(hcas) + 1], numbers[len(hcas) + 1 :], strict=True)
    )
    return [count * 32 / elapsed / 1e6 for count in words]


def wait_for_bytes(hca: Hca, count: int) -> None:
    """Waits until the HCA has sent this many more."""
    goal = hca.counters()["sent_bytes"] + count
    wait_until(lambda: hca.counters()["sent_bytes"] >= goal, f"{hca.link} to send {count} bytes")


def manage_with_qos(subnet: Fabric, *options: str) -> OpenSm:
    """Starts OpenSM with these lines of its configuration, and by default with equal weights."""
    defaults = ["qos TRUE", "qos_max_vls 8", "qos_high_limit 0", "qos_vlarb_high 0:0"]
    defaults.append("qos_vlarb_low " + ",".join(f"{vl}:64" for vl in range(8)))
    subnet.guest.write("/tmp/opensm.conf", "\n".join([*defaults, *options, ""]))
    return subnet.manage("--config /tmp/opensm.conf")


def impatient_pair(driver: Driver) -> FabricPair:
    """Across two switches that discard SL 1, and any packet that has waited for 4 ms."""
    subnet = two_switches(driver, 1, 1)
    manage_with_qos(subnet, "qos_sl2vl 0,15" + ",0" * 14, "head_of_queue_lifetime 0x0a")
    return FabricPair(subnet.hca(0), subnet.hca(1), subnet)
