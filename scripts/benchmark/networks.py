# SPDX-License-Identifier: GPL-2.0
"""The networks that the benchmark measures on."""

from collections.abc import Callable
from dataclasses import dataclass

from harness import bottleneck, fabric, topology
from harness.driver import Driver
from harness.topology import Pair


@dataclass(frozen=True)
class TwoGuests:
    """A network whose second guest is cabled to the first."""

    build: Callable[[Driver, Driver], Pair]


type Network = Callable[[Driver], Pair] | TwoGuests

two_guests = TwoGuests(topology.cabled_pair)


def veth(driver: Driver) -> Pair:
    return topology.veth_pair(driver)


def jumbo(driver: Driver) -> Pair:
    return topology.veth_pair(driver, mtu=9000)


def no_offload(driver: Driver) -> Pair:
    pair = topology.veth_pair(driver)
    for end in pair.ends:
        end.run(f"ethtool -K {end.netdev} tx-udp-segmentation off")
    return pair


def ordinary(driver: Driver) -> Pair:
    pair = topology.veth_pair(driver)
    pair.carry_single_packets()
    return pair


def long_path(driver: Driver) -> Pair:
    """Its round trip is 10 ms, and it has room for any window."""
    pair = topology.veth_pair(driver)
    for end in pair.ends:
        end.run(f"tc qdisc add dev {end.netdev} root netem delay 5ms limit 100000")
    return pair


def lossy(driver: Driver) -> Pair:
    pair = topology.bridged_pair(driver)
    # A lost ARP packet would cost a second before any RDMA has begun.
    pair.left.run(f"ping -c 1 {pair.right.ipv4}")
    pair.impair("loss 1%")
    return pair


def marking_router(driver: Driver) -> Pair:
    return bottleneck.routed_pair(driver, 100, bottleneck.RED)


def one_device(driver: Driver) -> Pair:
    """Both ends are the same link, in the initial namespace."""
    end = topology.lone_endpoint(driver)
    return Pair(end, end)


def three_switches(driver: Driver) -> Pair:
    """rdma_rxe has no fabric, so it gets the network on which it is fastest."""
    return fabric.embedded_pair(driver) if driver.name == "softib" else one_device(driver)


def scratch(driver: Driver) -> Pair:
    """For the jobs that reload the module, and so leave no network to others."""
    return one_device(driver)
