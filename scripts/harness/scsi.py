# SPDX-License-Identifier: GPL-2.0
"""What SRP and iSER share: a disk in the kernel's SCSI target, and finding it on the initiator."""

from harness import configfs
from harness.guest import Guest
from harness.waiting import wait_until

TARGET = f"{configfs.ROOT}/target"
_ADAPTER = f"{TARGET}/core/iblock_0"
_BACKSTORE = f"{_ADAPTER}/ram"


def export_ram_disk(guest: Guest, changes: configfs.Changes, group: str, initiator: str) -> None:
    """Lets one initiator use /dev/ram0 through a portal group, and enables that group."""
    # The target says this whatever the transport: no folder for reservations, an optional page.
    guest.allow_complaint(r"^db_root: cannot open|^MODE SENSE: unimplemented page")
    guest.run("modprobe -a brd target_core_iblock")
    lun, access = f"{group}/lun/lun_0", f"{group}/acls/{initiator}"
    changes.make_folders(_ADAPTER, _BACKSTORE, lun, access, f"{access}/lun_0")
    guest.write(f"{_BACKSTORE}/control", "udev_path=/dev/ram0")
    guest.write(f"{_BACKSTORE}/enable", "1")
    changes.link(f"{lun}/ram", to=_BACKSTORE)
    changes.link(f"{access}/lun_0/ram", to=lun)
    guest.write(f"{group}/enable", "1")


def disks(guest: Guest) -> list[str]:
    """A guest has no SCSI disk of its own."""
    return [f"/dev/{name}" for name in guest.list_folder("/sys/block") if name.startswith("sd")]


def wait_for_disk(guest: Guest) -> str:
    guest.run("modprobe sd_mod")
    (disk,) = wait_until(lambda: disks(guest), "the disk to appear")
    # The kernel reads the partition table before it has finished adding the disk.
    wait_until(
        lambda: any("Attached SCSI disk" in line for line in guest.kernel_log()),
        "the disk to be attached",
    )
    return disk
