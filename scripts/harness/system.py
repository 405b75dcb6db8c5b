# SPDX-License-Identifier: GPL-2.0
"""A fresh Debian, as a user would have it: changed by chroot, and booted with systemd."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.guest import Guest
from harness.machine import INIT, Options
from harness.workspace import Workspace

RELEASE_FILE = Path("/kernel/version")
PACKAGES = "systemd-sysv,udev,kmod,python3,procps,iproute2,ibverbs-providers,ibverbs-utils,perftest"
AGENT_UNIT = """
[Service]
ExecStart=python3 -IS /opt/agent.py
LimitMEMLOCK=infinity
[Install]
WantedBy=multi-user.target
"""


class System:
    """It has the workbench's stock kernel with its headers, and nothing of softib's."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.root = workspace.scratch / "system"
        self.release = RELEASE_FILE.read_text().strip()
        self._log = workspace.logs / "system.log"
        # The workbench's sources and options are known to work on this machine.
        sources = ["/etc/apt/sources.list", "/etc/apt/sources.list.d/backports.list"]
        options = "--variant=apt --skip=cleanup/apt/lists --aptopt=/etc/apt/apt.conf.d/99mmdebstrap"
        bootstrap = ["mmdebstrap", *options.split(), f"--include={PACKAGES}", "trixie"]
        self._call([*bootstrap, str(self.root), *sources])
        shutil.copy("/usr/sbin/policy-rc.d", self.root / "usr/sbin")
        shutil.copy(INIT.with_name("agent.py"), self.root / "opt")
        (self.root / "etc/systemd/system/agent.service").write_text(AGENT_UNIT)
        self.run(
            "systemctl enable agent; apt-get install -y linux-base/trixie-backports"
            f" linux-{{binary-unsigned,modules,headers}}-{self.release}; depmod {self.release}"
        )

    def run(self, script: str, binds: dict[Path, str] | None = None) -> str:
        """Runs lines of bash by chroot, with folders of ours at the given places."""
        mounts = {Path("/proc"): "/proc", Path("/dev"): "/dev", **(binds or {})}
        mounting = "".join(
            f"mount --rbind --mkdir {ours} {self.root}{theirs}\n" for ours, theirs in mounts.items()
        )
        entering = f'{mounting}exec chroot {self.root} bash -ec "$0"'
        # The workbench's root is no mount point, and its mounts are private already.
        unshare = ["unshare", "--mount", "--propagation=unchanged"]
        return self._call([*unshare, "sh", "-ec", entering, script])

    @contextmanager
    def boot(self, name: str) -> Iterator[Guest]:
        """The block ends with an orderly reboot, at which QEMU exits."""
        with Guest(self.workspace, name, options=Options(system=self.root)) as guest:
            yield guest
            if complaints := guest.take_complaints():
                raise RuntimeError("\n".join(["the kernel complained:", *complaints]))
            guest.start("systemctl reboot")
            guest.machine.wait_for_reboot()

    def _call(self, command: list[str]) -> str:
        result = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        with self._log.open("a") as log:
            print(f"$ {command[-1]}\n{result.stdout}", file=log)
        if result.returncode != 0:
            raise RuntimeError(f"`{command[-1]}` failed:\n{result.stdout[-4000:]}")
        return result.stdout
