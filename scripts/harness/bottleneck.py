# SPDX-License-Identifier: GPL-2.0
"""Two RoCE links with a router between them, whose slow port marks ECN."""

from harness import topology
from harness.driver import Driver
from harness.endpoint import Endpoint
from harness.topology import Pair

ROUTER = "middle"
# The queue holds little more than one QP's window. With so small a `burst`, RED follows its present
# length, as a switch does.
RED = (
    "red limit 300000 min 30000 max 150000 avpkt 1082 burst 30 probability 0.1 ecn"
    " bandwidth 100mbit"
)
# The workbench's own kernels lack RED. This marks packets even if a slow guest builds no queue.
CODEL = "fq_codel ecn ce_threshold 2us"


def routed_pair(driver: Driver, megabits: int, marker: str) -> Pair:
    """From left to right, packets pass the qdisc `marker` at that rate. The way back is free."""
    guest = driver.guest
    pair = Pair(
        Endpoint(driver, "left", "veth0", "rxe0", "10.0.1.2", "fd00:1::2"),
        Endpoint(driver, "right", "veth1", "rxe1", "10.0.2.2", "fd00:2::2"),
    )
    topology.add_namespaces(guest, "left", ROUTER, "right")
    for net, end in enumerate(pair.ends, 1):
        port = f"to-{end.netns}"
        topology.run_ip_batch(
            guest,
            f"link add {port} up type veth peer {end.netdev} netns {end.netns}",
            f"address add 10.0.{net}.1/24 dev {port}",
            f"address add fd00:{net}::1/64 dev {port} nodad",
            netns=ROUTER,
        )
        end.configure_netdev()
        # The router must see single packets.
        end.run(f"ethtool -K {end.netdev} tx-udp-segmentation off")
        end.run(f"ip route add default via 10.0.{net}.1 && ip route add default via fd00:{net}::1")
    for command in (
        "echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding",
        f"tc qdisc add dev to-right root handle 1: tbf rate {megabits}mbit burst 32k limit 300000",
        f"tc qdisc add dev to-right parent 1:1 {marker}",
    ):
        guest.run(command, ROUTER)
    pair.add_links()
    for ip_version in 4, 6:
        pair.left.run(f"ping -c 1 -i 0.2 -w 60 {pair.right.address(ip_version)}")
    return pair
