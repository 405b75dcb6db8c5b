# SPDX-License-Identifier: GPL-2.0
"""The networks that tests run on. Each returns with its links up and their GIDs in place."""

from dataclasses import dataclass

from harness.driver import Driver
from harness.endpoint import Endpoint
from harness.guest import Command, Guest, Result


@dataclass(frozen=True)
class Pair:
    """Two endpoints that reach each other. Unpacks as `left, right = pair.ends`."""

    left: Endpoint
    right: Endpoint

    @property
    def ends(self) -> tuple[Endpoint, Endpoint]:
        return self.left, self.right

    def configure_netdevs(self, mtu: int = 1500) -> None:
        for end in self.ends:
            end.configure_netdev(mtu)

    def carry_single_packets(self) -> None:
        """Makes a veth work like an ordinary NIC: the sender segments, and GRO may gather."""
        for end in self.ends:
            end.run(f"ethtool -K {end.netdev} tso off tx-udp-segmentation off gro on")

    def add_links(self) -> None:
        for end in self.ends:
            end.add_link()
        for end in self.ends:
            end.wait_until_usable()


@dataclass(frozen=True)
class BridgedPair(Pair):
    """A pair with a bridge between them, which sees single packets and never an aggregate.

    In the namespace "middle", the netdev "to-left" sends to the left end and "to-right" to the
    right one.
    """

    def run_in_middle(self, command: Command) -> Result:
        return self.left.guest.run(command, "middle")

    def impair(self, netem: str) -> None:
        """Applies netem's options, such as "loss 1%", to both directions."""
        for port in "to-left", "to-right":
            self.run_in_middle(f"tc qdisc replace dev {port} root netem {netem}")


def add_namespaces(guest: Guest, *names: str) -> None:
    """Without duplicate address detection, so that link-local addresses work at once."""
    guest.write("/proc/sys/net/ipv6/conf/all/accept_dad", "0")
    guest.write("/proc/sys/net/ipv6/conf/default/accept_dad", "0")
    guest.write("/proc/sys/net/core/devconf_inherit_init_net", "1")
    run_ip_batch(guest, *(f"netns add {name}" for name in names))


def run_ip_batch(guest: Guest, *commands: str, netns: str | None = None) -> None:
    guest.write("/tmp/ip.batch", "\n".join(commands) + "\n")
    guest.run("ip -batch /tmp/ip.batch", netns)


def _left_and_right(driver: Driver) -> tuple[Endpoint, Endpoint]:
    return (
        Endpoint(driver, "left", "veth0", "rxe0", "10.0.0.1", "fd00::1"),
        Endpoint(driver, "right", "veth1", "rxe1", "10.0.0.2", "fd00::2"),
    )


def veth_command(left: Endpoint, right: Endpoint, options: str = "") -> str:
    return (
        f"ip link add {left.netdev} netns {left.netns} {options}"
        f" type veth peer {right.netdev} netns {right.netns} {options}"
    )


def veth_without_links(driver: Driver, mtu: int = 1500, options: str = "") -> Pair:
    """Namespaces "left" and "right", joined by a veth. `Pair.add_links` completes it."""
    pair = Pair(*_left_and_right(driver))
    add_namespaces(driver.guest, "left", "right")
    driver.guest.run(veth_command(*pair.ends, options))
    pair.configure_netdevs(mtu)
    return pair


def veth_pair(driver: Driver, mtu: int = 1500, options: str = "") -> Pair:
    """Namespaces "left" and "right", joined by a veth, with a link each."""
    pair = veth_without_links(driver, mtu, options)
    pair.add_links()
    return pair


def bridged_pair(driver: Driver, mtu: int = 1500) -> BridgedPair:
    """Namespaces "left" and "right", each joined by a veth to a bridge in "middle"."""
    pair = BridgedPair(*_left_and_right(driver))
    add_namespaces(driver.guest, "left", "middle", "right")
    commands = ["link add bridge0 up type bridge"]
    for end in pair.ends:
        port = f"to-{end.netns}"
        commands += [
            f"link add {port} mtu {mtu} type veth peer {end.netdev} netns {end.netns}",
            f"link set {port} master bridge0 up",
        ]
    run_ip_batch(driver.guest, *commands, netns="middle")
    for end in pair.ends:
        end.run(f"ethtool -K {end.netdev} tx-udp-segmentation off")
    pair.configure_netdevs(mtu)
    pair.add_links()
    return pair


def lone_endpoint(driver: Driver) -> Endpoint:
    """A link in the initial namespace, for what talks to itself. Its veth leads nowhere."""
    end = Endpoint(driver, None, "veth0", "rxe0", "10.0.0.1", "fd00::1")
    add_namespaces(driver.guest, "nowhere")
    end.run("ip link add veth0 type veth peer veth1 netns nowhere")
    driver.guest.run("ip link set veth1 up", "nowhere")
    end.configure_netdev()
    end.add_link()
    end.wait_until_usable()
    return end


def cabled_pair(left: Driver, right: Driver) -> Pair:
    """The network cards of two guests, the second booted with `cabled_to` the first."""
    pair = Pair(
        Endpoint(left, None, "eth0", "rxe0", "10.0.0.1", "fd00::1"),
        Endpoint(right, None, "eth0", "rxe1", "10.0.0.2", "fd00::2"),
    )
    for end in pair.ends:
        end.run("modprobe virtio_net")
        # The card's filter follows a join only after a while, and would drop the first datagram.
        end.run("ip link set eth0 allmulticast on")
    pair.configure_netdevs()
    pair.add_links()
    # The cards take a while to come up, and to let in the multicasts that find a neighbour.
    for ip_version in 4, 6:
        pair.left.run(f"ping -c 1 -i 0.2 -w 60 {pair.right.address(ip_version)}")
    return pair
