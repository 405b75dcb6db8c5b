# SPDX-License-Identifier: GPL-2.0
"""The kernel's SRP target and initiator. The target needs the initial namespace."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from harness import configfs, scsi
from harness.endpoint import Endpoint
from harness.waiting import wait_until

FABRIC = f"{scsi.TARGET}/srpt"
PORT = 5555
REMOTE_PORTS = "/sys/class/srp_remote_ports"


@dataclass(frozen=True)
class Target:
    login: str
    """What the initiator writes to `add_target`."""


@contextmanager
def ram_disk_target(end: Endpoint, initiator: str | None = None) -> Iterator[Target]:
    """`initiator` is the GUID of a port that is to log in without rdma_cm."""
    guest = end.guest
    guest.run("modprobe ib_srpt")
    # The target logs each receive that is flushed at logout.
    guest.allow_complaint(r"^srpt_recv_done: \d+ callbacks suppressed")
    # A port is named after the lower half of its first GID.
    name = guest.read(f"{end.sysfs}/ports/1/gids/0").split(":", 4)[-1]
    group = f"{FABRIC}/{name}/{name}"
    listener = f"{FABRIC}/discovery_auth/rdma_cm_port"
    with configfs.changes(guest) as changes:
        changes.make_folders(FABRIC, f"{FABRIC}/{name}", group)
        # ib_srpt names an initiator by the address that it connected to, not by its own.
        scsi.export_ram_disk(guest, changes, group, initiator=initiator or end.ipv4)
        guest.write(listener, str(PORT))
        with guest.finally_run(f"echo 0 >{listener}"):
            guid = guest.read("/sys/module/ib_srpt/parameters/srpt_service_guid")
            yield Target(f"id_ext={guid},ioc_guid={guid},dest={end.ipv4}:{PORT}")


@contextmanager
def connected_disk(initiator: Endpoint, target: Target) -> Iterator[str]:
    """Logs in, gives the path of the disk, and logs out."""
    guest = initiator.guest
    guest.run("modprobe ib_srp")
    guest.write(f"/sys/class/infiniband_srp/srp-{initiator.link}-1/add_target", target.login)
    (port,) = guest.list_folder(REMOTE_PORTS)
    with guest.finally_run(f"echo 1 >{REMOTE_PORTS}/{port}/delete"):
        yield scsi.wait_for_disk(guest)
    # Which of the two goes first depends on the kernel.
    wait_until(lambda: not guest.list_folder(REMOTE_PORTS) + scsi.disks(guest), "the logout")
