# SPDX-License-Identifier: GPL-2.0
"""The fabric of --fabric, and the share of it that each separate guest keeps."""

import json
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from softib_run.errors import RunError
from softib_run.kernel import PAYLOAD
from softib_run.plan import Remove, Step, Write

CONFIGFS = "/sys/kernel/config/softib"
UDP_PORT = 14791


@dataclass(frozen=True)
class Tunnel:
    """One guest's end of a cable that leads to another guest."""

    port: str
    """As NODE/PORT."""
    peer: int
    token: str
    cable: dict[str, Any]
    comes_up: bool

    @property
    def folder(self) -> str:
        return f"{CONFIGFS}/{self.port}"


class Fabric:
    """A topology file, as softibctl reads it. A bad one is refused before a guest boots.

    Among separate guests, number N holds hcaN, and number 0 also all switches and stubs.
    """

    def __init__(self, file: Path, hosts: int) -> None:
        if not file.is_file():
            raise RunError(f"{file} is no regular file")
        self.file = file
        self.hosts = hosts
        show = [str(PAYLOAD / "bin/softibctl"), "fabric", "show", "--json", f"--hcas={hosts}"]
        result = subprocess.run([*show, file.resolve()], stdout=subprocess.PIPE, check=False)
        if result.returncode:
            raise RunError(f"{file} cannot be loaded")
        self._nodes = {node["name"]: node for node in json.loads(result.stdout)["nodes"]}
        if (found := sum(node["type"] == "hca" for node in self._nodes.values())) < hosts:
            raise RunError(f"{file} has adapters for {found} hosts, not for {hosts}")

    def cabled_port(self, host: int) -> int:
        cables = self._nodes[f"hca{host}"]["cables"]
        plugged = [int(number) for number, cable in cables.items() if cable["plugged"]]
        if not plugged:
            raise RunError(f"in {self.file}, the adapter that becomes hca{host} has no cable")
        return min(plugged)

    def tunnels(self, guest: int) -> list[Tunnel]:
        """A guest's tunnels share a UDP port, so each has a token that no other has."""
        ends = [
            (f"{name}/{number}", cable)
            for name, node in self._nodes.items()
            for number, cable in node["cables"].items()
            if self._home(name) != self._home(cable["peer"])
        ]
        places = {port: place for place, (port, _) in enumerate(ends)}
        return [
            Tunnel(
                port,
                self._home(cable["peer"]),
                f"softib-run-{min(places[port], places[cable['peer']])}",
                cable,
                cable["plugged"]
                and all(self._node(end)["enabled"] for end in (port, cable["peer"])),
            )
            for port, cable in ends
            if self._home(port) == guest
        ]

    def share(self, guest: int, address_of: Callable[[int], str]) -> Iterator[Step]:
        """For a guest that has loaded the whole file: tunnels replace the other guests' nodes."""
        yield from (Remove(f"{CONFIGFS}/{it}") for it in self._nodes if self._home(it) != guest)
        for tunnel in self.tunnels(guest):
            to = f"{address_of(tunnel.peer)}:{UDP_PORT}"
            # With a fixed salt, the default GUIDs and so the master are the same in each run.
            files = {"tunnel": f"to={to} token={tunnel.token} port={UDP_PORT} salt={guest + 1:x}"}
            for name, text in (files | _settings(tunnel.cable)).items():
                yield Write(f"{tunnel.folder}/{name}", text)

    def _node(self, port: str) -> Any:
        """Takes a node's name too."""
        return self._nodes[port.partition("/")[0]]

    def _home(self, port: str) -> int:
        node = self._node(port)
        return int(node["name"].removeprefix("hca")) if node["type"] == "hca" else 0


def _settings(cable: dict[str, Any]) -> dict[str, str]:
    """The files of a port's folder that make a tunnel like this cable."""
    files = {"plugged": str(int(cable["plugged"])), "rate": cable["rate"]}
    if shape := cable.get("shape"):
        rate = f"rate={shape['bits_per_second']}bit " if shape["bits_per_second"] else ""
        files["shape"] = f"{rate}delay={shape['delay_ns']}ns"
    return files
