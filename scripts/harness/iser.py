# SPDX-License-Identifier: GPL-2.0
"""The kernel's iSER target and initiator. Both work only in the initial namespace."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from harness import configfs, scsi
from harness.endpoint import Endpoint
from harness.waiting import wait_until

TARGET_NAME = "iqn.2014-08.org.example:target"
INITIATOR_NAME = "iqn.2014-08.org.example:initiator"
FABRIC = f"{scsi.TARGET}/iscsi"
GROUP = f"{FABRIC}/{TARGET_NAME}/tpgt_1"
DATABASE = "/var/lib/iscsi"


@dataclass(frozen=True)
class Target:
    portal: str


@contextmanager
def ram_disk_target(end: Endpoint) -> Iterator[Target]:
    guest = end.guest
    guest.run("modprobe ib_isert")
    target = Target(f"{end.ipv4}:3260")
    with configfs.changes(guest) as changes:
        portal = f"{GROUP}/np/{target.portal}"
        changes.make_folders(FABRIC, f"{FABRIC}/{TARGET_NAME}", GROUP, portal)
        guest.write(f"{GROUP}/attrib/authentication", "0")
        guest.write(f"{portal}/iser", "1")
        scsi.export_ram_disk(guest, changes, GROUP, INITIATOR_NAME)
        yield target


@contextmanager
def connected_disk(initiator: Endpoint, target: Target) -> Iterator[str]:
    """Logs in, gives the path of the disk, and logs out."""
    guest = initiator.guest
    guest.run(f"modprobe ib_iser; mkdir -p /run/lock; mount -t tmpfs tmpfs {DATABASE}")
    with guest.finally_run(f"umount {DATABASE}"):
        guest.write("/tmp/initiator", f"InitiatorName={INITIATOR_NAME}\n")
        daemon = guest.start("iscsid --foreground --initiatorname /tmp/initiator")

        def listens() -> bool:
            daemon.require_running()
            return "@ISCSIADM" in guest.read("/proc/net/unix")

        wait_until(listens, "iscsid to listen")
        node = f"iscsiadm -m node -T {TARGET_NAME} -p {target.portal} -I iser"
        guest.run(f"{node} -o new")
        # The default of five seconds for a ping would expire on a busy machine.
        guest.run(f"{node} -o update -n node.conn[0].timeo.noop_out_timeout -v 120")
        guest.run(f"{node} --login")
        with guest.finally_run(f"{node} --logout"):
            yield scsi.wait_for_disk(guest)
