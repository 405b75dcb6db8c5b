# SPDX-License-Identifier: GPL-2.0
"""Starts the stock RDMA tools, a server on one endpoint and its client on another."""

from dataclasses import dataclass

from harness.endpoint import Endpoint
from harness.guest import CommandError, Process
from harness.waiting import HANG_SECONDS

PERFTEST_PORT = PINGPONG_PORT = 18515
RPING_PORT = 7174
CM_EXAMPLE_PORTS = {"ucmatose": 7471, "udaddy": 7174}


@dataclass(frozen=True)
class Exchange:
    """A client and its server, both started."""

    client: Process
    server: Process

    def wait(self, timeout: float = HANG_SECONDS) -> str:
        """Waits for both to succeed, and returns the client's output."""
        try:
            self.client.wait(timeout)
        except (CommandError, TimeoutError) as error:
            self.server.poll()
            error.add_note(f"The server said:\n{self.server.output}")
            raise
        self.server.wait(timeout)
        return self.client.output

    def kill(self) -> None:
        """Kills both, and waits until they are gone."""
        for process in self.client, self.server:
            process.kill()
        for process in self.client, self.server:
            process.wait(check=False)


def perftest(
    client: Endpoint, server: Endpoint, command: str, ip_version: int = 4, host: str | None = None
) -> Exchange:
    """`command` is such as "ib_write_bw -n 5". `host` is where the client finds the server."""
    uses_cm = "-R" in command.split()

    def on(end: Endpoint) -> str:
        # Without -F, perftest fails when a busy host upsets its estimate of the CPU's frequency.
        # It warns all the same, and without stdbuf does so in the middle of a row.
        line = f"stdbuf -oL {command} -F -d {end.link}"
        if not uses_cm:
            return f"{line} {end.gid_option('-x', ip_version)}"
        return f"{line} --ipv6 --ipv6-addr" if ip_version == 6 else line

    listener = server.start(on(server))
    if uses_cm:
        server.wait_for_cm_listener(listener, PERFTEST_PORT)
    else:
        server.wait_for_tcp_listener(listener, PERFTEST_PORT)
    host = host or server.address(ip_version if uses_cm else 4)
    return Exchange(client.start(f"{on(client)} {host}"), listener)


def pingpong(
    client: Endpoint, server: Endpoint, command: str, ip_version: int = 4, gid: int | None = None
) -> Exchange:
    """`command` is such as "ibv_rc_pingpong -c". `gid` is an index that overrides `ip_version`."""

    def on(end: Endpoint) -> str:
        option = end.gid_option("-g", ip_version) if gid is None else f"-g {gid}"
        return f"{command} -d {end.link} {option}"

    listener = server.start(on(server))
    server.wait_for_tcp_listener(listener, PINGPONG_PORT)
    return Exchange(client.start(f"{on(client)} {server.ipv4}"), listener)


def rping(client: Endpoint, server: Endpoint, options: str, ip_version: int = 4) -> Exchange:
    """With validation. The client prints a line of "ping data" a round."""
    common = f"-V {options} -a {server.address(ip_version)}"
    listener = server.start(f"rping -s {common}")
    server.wait_for_cm_listener(listener, RPING_PORT)
    return Exchange(client.start(f"rping -c -v {common} -I {client.address(ip_version)}"), listener)


def cm_example(client: Endpoint, server: Endpoint, command: str, ip_version: int = 4) -> Exchange:
    """`command` is ucmatose or udaddy, with options."""
    address = server.address(ip_version)
    listener = server.start(f"{command} -b {address}")
    server.wait_for_cm_listener(listener, CM_EXAMPLE_PORTS[command.split()[0]])
    return Exchange(client.start(f"{command} -s {address}"), listener)
