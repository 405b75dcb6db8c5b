# SPDX-License-Identifier: GPL-2.0
"""One end of a connection: an RDMA link on a netdev in a namespace."""

import json
from dataclasses import dataclass
from ipaddress import IPv6Address

from harness.driver import Driver
from harness.guest import Command, Guest, Process, Result
from harness.waiting import HANG_SECONDS, wait_until

# The table is filled from the start, and no test makes more than a few.
GIDS_IN_USE = 16


@dataclass(frozen=True)
class Endpoint:
    driver: Driver
    netns: str | None
    netdev: str
    link: str
    ipv4: str
    ipv6: str
    """Empty on a kernel without IPv6."""

    @property
    def guest(self) -> Guest:
        return self.driver.guest

    @property
    def sysfs(self) -> str:
        return f"/sys/class/infiniband/{self.link}"

    def run(self, command: Command, timeout: float = HANG_SECONDS, check: bool = True) -> Result:
        return self.guest.run(command, self.netns, timeout, check)

    def start(self, command: Command) -> Process:
        return self.guest.start(command, self.netns)

    def address(self, ip_version: int = 4) -> str:
        return {4: self.ipv4, 6: self.ipv6}[ip_version]

    def host_option(self, ip_version: int = 4) -> str:
        """How the C programs are told of it: see tests/programs/lib/host.h."""
        return f"{self.netns or '-'},{self.netdev},{self.link},{self.address(ip_version)}"

    def ip_batch(self, mtu: int = 1500) -> str:
        """The input for `ip -batch` that gives the netdev its addresses and brings it up."""
        return (
            f"link set lo up\n"
            f"link set {self.netdev} mtu {mtu} up\n"
            f"address add {self.ipv4}/24 dev {self.netdev}\n"
        ) + (f"address add {self.ipv6}/64 dev {self.netdev} nodad\n" if self.ipv6 else "")

    def configure_netdev(self, mtu: int = 1500) -> None:
        self.guest.write("/tmp/ip.batch", self.ip_batch(mtu))
        self.run("ip -batch /tmp/ip.batch")

    @property
    def add_link_command(self) -> str:
        return f"rdma link add {self.link} type rxe netdev {self.netdev}"

    def add_link(self) -> None:
        self.run(self.add_link_command)
        self.driver.require_owner_of(self.link)

    def delete_link(self) -> None:
        self.run(f"rdma link delete {self.link}")

    @property
    def has_link(self) -> bool:
        return self.link in self.guest.list_folder("/sys/class/infiniband")

    @property
    def port_state(self) -> str:
        """Such as "ACTIVE" or "DOWN"."""
        return self.guest.read(f"{self.sysfs}/ports/1/state").split()[-1]

    def wait_until_usable(self) -> None:
        """Carrier and GIDs arrive through workqueues."""
        wait_until(lambda: self.port_state == "ACTIVE", f"{self.link} to become active")
        # Asking for a netdev flushes its carrier event. Until then, for up to a second, it cannot
        # send, and rdma_cm's tools allow only two seconds to find a neighbour.
        self.run(f"ip link show {self.netdev}")
        self.gid_index(4)
        if self.ipv6:
            self.gid_index(6)

    def find_gid(self, address: str) -> int | None:
        """The index of an IPv4 or IPv6 address in the GID table, if it is there now."""
        wanted = IPv6Address(address if ":" in address else f"::ffff:{address}")
        for index in range(GIDS_IN_USE):
            if IPv6Address(self.guest.read(f"{self.sysfs}/ports/1/gids/{index}")) == wanted:
                return index
        return None

    def gid_index(self, ip_version: int = 4) -> int:
        """The index of the endpoint's own address, once it has arrived."""
        address = self.address(ip_version)
        wait_until(lambda: self.find_gid(address) is not None, f"a GID for {address}")
        index = self.find_gid(address)
        assert index is not None
        return index

    def gid_option(self, flag: str, ip_version: int = 4) -> str:
        """How to tell a tool, whose option for a GID's index is `flag`, which address to use."""
        return f"{flag} {self.gid_index(ip_version)}"

    def counters(self) -> dict[str, int]:
        """The link's counters, by netlink: sysfs would serve cached values."""
        (row,) = json.loads(self.run(f"rdma -j statistic show link {self.link}/1").output)
        return {name: value for name, value in row.items() if name not in ("ifname", "port")}

    def wait_for_tcp_listener(self, server: Process, port: int) -> None:
        """Waits until `server`, started on this endpoint, listens on a TCP port."""

        def listens() -> bool:
            server.require_running()
            names = ("tcp", "tcp6") if self.ipv6 else ("tcp",)
            tables = (self.guest.read(f"/proc/{server.pid}/net/{name}") for name in names)
            rows = (line.split() for table in tables for line in table.splitlines())
            return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)

        wait_until(listens, f"`{server.description}` to listen")

    def wait_for_cm_listener(self, server: Process, port: int) -> None:
        """Waits until `server`, started on this endpoint, listens on a port of rdma_cm."""

        def listens() -> bool:
            server.require_running()
            rows = self.run(f"rdma resource show cm_id link {self.link}").output.splitlines()
            return any("state LISTEN" in row and f":{port} " in row for row in rows)

        wait_until(listens, f"`{server.description}` to listen")
