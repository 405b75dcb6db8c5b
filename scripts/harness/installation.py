# SPDX-License-Identifier: GPL-2.0
"""Makes a guest load softib as a machine does on which it is installed."""

from pathlib import Path

from harness.guest import Guest
from harness.workspace import CHECKOUT

CONFIG = "/run/modprobe.d/softib.conf"


def install(guest: Guest) -> None:
    """Commands stand in for the module's entry in the index, which depmod is slow to rebuild."""
    packaged = (CHECKOUT / "scripts/packaging/modprobe.conf").read_text()
    # modprobe would ignore the install command of a module that has soft dependencies.
    rules = [line for line in packaged.splitlines() if not line.startswith("softdep")]
    insmod = f"/sbin/insmod {guest.workspace.module} $CMDLINE_OPTS"
    rules += [
        f"install softib {insmod} && /sbin/modprobe -a rdma_ucm ib_umad",
        "remove softib [ ! -d /sys/module/softib ] || /sbin/rmmod softib",
        "install rdma-link-softib /sbin/modprobe softib",
    ]
    guest.run(f"mkdir -p {Path(CONFIG).parent}")
    guest.write(CONFIG, "\n".join([*rules, ""]))
