# SPDX-License-Identifier: GPL-2.0
"""Loads and unloads the two drivers that answer `rdma link add ... type rxe`."""

from harness.guest import Guest

MODULES = {"softib": "softib", "rxe": "rdma_rxe"}


def loaded_modules(guest: Guest) -> dict[str, int]:
    """Each loaded module's reference count."""
    rows = (line.split() for line in guest.read("/proc/modules").splitlines())
    return {row[0]: int(row[2]) for row in rows}


class Driver:
    """One of `MODULES` in one guest."""

    def __init__(self, guest: Guest, name: str) -> None:
        self.guest = guest
        self.name = name
        self.module = MODULES[name]
        self._parameters: str | None = None

    @property
    def is_loaded(self) -> bool:
        return self.module in loaded_modules(self.guest)

    @property
    def load_command(self) -> str:
        if self.name == "softib":
            return f"insmod {self.guest.workspace.module}"
        return f"modprobe {self.module}"

    def load(self, parameters: str = "") -> None:
        """Leaves this driver loaded with these parameters, unloading whatever is in the way."""
        loaded = loaded_modules(self.guest)
        if self.module in loaded and parameters == self._parameters:
            return
        for module in loaded.keys() & MODULES.values():
            self.guest.run(f"rmmod {module}")
        self.guest.run(f"{self.load_command} {parameters}")
        self._parameters = parameters

    def unload(self) -> None:
        self.guest.run(f"rmmod {self.module}")
        self._parameters = None

    def require_owner_of(self, link: str) -> None:
        """Both drivers take the same commands, so a result could be the other's by accident."""
        folder = f"/sys/class/infiniband/{link}"
        description = self.guest.read(f"{folder}/node_desc")
        firmware = self.guest.read(f"{folder}/fw_ver")
        if description != self.name or firmware.startswith("softib") != (self.name == "softib"):
            raise RuntimeError(f"{link} is not {self.name}'s: {description=}, {firmware=}")
