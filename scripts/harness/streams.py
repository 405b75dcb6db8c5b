# SPDX-License-Identifier: GPL-2.0
"""Flows that load timed cables. They wait for events, and so leave the CPUs to the fabric."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.fabric import Hca
from harness.tools import PERFTEST_PORT, Exchange

ENDLESS = 10_000_000


@dataclass(frozen=True)
class Stream:
    sender: Hca
    receiver: Hca
    messages: int = ENDLESS
    options: str = ""


def start(streams: Sequence[Stream]) -> list[Exchange]:
    """Each message has 64 KiB. A QP waits for over a minute before it retries."""
    commands = [
        f"ib_send_bw -F -e -s 65536 -u 24 -n {each.messages} -p {port} {each.options}"
        for port, each in enumerate(streams, PERFTEST_PORT)
    ]
    servers = [
        each.receiver.start(f"{command} -d {each.receiver.link}")
        for each, command in zip(streams, commands, strict=True)
    ]
    for port, (each, server) in enumerate(zip(streams, servers, strict=True), PERFTEST_PORT):
        each.receiver.wait_for_tcp_listener(server, port)
    return [
        Exchange(each.sender.start(f"{command} -d {each.sender.link} {each.receiver.ipv4}"), server)
        for each, command, server in zip(streams, commands, servers, strict=True)
    ]
