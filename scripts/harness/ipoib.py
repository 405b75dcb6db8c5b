# SPDX-License-Identifier: GPL-2.0
"""Checked traffic between two ends that have IPoIB."""

from harness import traffic
from harness.endpoint import Endpoint
from harness.workspace import CHECKOUT

TRAFFIC = f"python3 -IS {CHECKOUT}/scripts/harness/inside/ip_traffic.py"
STREAM_BYTES = 2 << 20


def carry_everything(left: Endpoint, right: Endpoint) -> None:
    """Ping, TCP and UDP, over IPv4 and IPv6."""
    for address in right.ipv4, right.ipv6:
        left.run(f"ping -c 1 -i 0.2 -w 60 {address}")
    with traffic.measure(right) as carried:
        left.run(f"{TRAFFIC} good {right.ipv4} {right.ipv6}")
    assert carried.received > 2 * STREAM_BYTES


def multicast(left: Endpoint, right: Endpoint) -> None:
    """Both join a group through rdma_cm, and get what the left one sends."""
    mckey = "stdbuf -oL mckey -m 239.1.2.3 -C 10"
    receivers = [end.start(f"{mckey} -b {end.ipv4}") for end in (left, right)]
    for receiver in receivers:
        receiver.wait_for_output("receiving data transfers")
    left.run(f"{mckey} -b {left.ipv4} -s")
    for receiver in receivers:
        assert "data transfers complete" in receiver.wait().output
