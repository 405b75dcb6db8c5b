# SPDX-License-Identifier: GPL-2.0
"""The kernel's NVMe over Fabrics target and host. Both work only in the initial namespace."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from harness import configfs
from harness.endpoint import Endpoint
from harness.waiting import wait_until

NQN = "nqn.2014-08.org.example:softib"
HOST_ID = "00000000-0000-4000-8000-000000000001"
SERVICE = "4420"
DISK = re.compile(r"nvme\d+n1")

SUBSYSTEM = f"{configfs.ROOT}/nvmet/subsystems/{NQN}"
NAMESPACE = f"{SUBSYSTEM}/namespaces/1"
PORT = f"{configfs.ROOT}/nvmet/ports/1"
EXPORT = f"{PORT}/subsystems/{NQN}"


@dataclass(frozen=True)
class Target:
    end: Endpoint
    transport: str

    def listen(self) -> None:
        self.end.run(f"ln -s {SUBSYSTEM} {EXPORT}")

    def hang_up(self) -> None:
        """Stops listening, and drops every connection."""
        self.end.run(f"rm -f {EXPORT}")


@contextmanager
def ram_disk_target(end: Endpoint, transport: str = "rdma") -> Iterator[Target]:
    """Exports /dev/ram0, which holds at least 4 MiB."""
    end.run(f"modprobe -a brd nvmet-{transport}")
    with configfs.changes(end.guest) as changes:
        changes.make_folders(SUBSYSTEM, NAMESPACE, PORT)
        for path, value in {
            f"{SUBSYSTEM}/attr_allow_any_host": "1",
            f"{NAMESPACE}/device_path": "/dev/ram0",
            f"{NAMESPACE}/enable": "1",
            f"{PORT}/addr_trtype": transport,
            f"{PORT}/addr_adrfam": "ipv4",
            f"{PORT}/addr_traddr": end.ipv4,
            f"{PORT}/addr_trsvcid": SERVICE,
        }.items():
            end.guest.write(path, value)
        changes.link(EXPORT, to=SUBSYSTEM)
        yield Target(end, transport)


@contextmanager
def connected_disk(host: Endpoint, target: Target) -> Iterator[str]:
    """Gives the path of the target's disk on the host."""
    host.run(f"modprobe nvme-{target.transport}")
    # The default keep-alive of five seconds would expire on a busy machine.
    host.run(
        f"nvme connect --transport {target.transport} --traddr {target.end.ipv4}"
        f" --trsvcid {SERVICE} --nqn {NQN}"
        f" --hostid {HOST_ID} --hostnqn nqn.2014-08.org.nvmexpress:uuid:{HOST_ID}"
        " --keep-alive-tmo 120 --reconnect-delay 1"
    )

    def find_disk() -> str | None:
        return next((name for name in host.guest.list_folder("/dev") if DISK.fullmatch(name)), None)

    with host.guest.finally_run(f"nvme disconnect --nqn {NQN}"):
        yield f"/dev/{wait_until(find_disk, 'the disk to appear')}"
