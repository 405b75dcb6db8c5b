# SPDX-License-Identifier: GPL-2.0
"""A fresh Debian in a folder, which commands enter by chroot."""

import shutil
import subprocess
from pathlib import Path
from typing import Self

from harness.workspace import Workspace

SOURCES = Path("/etc/apt/sources.list"), Path("/etc/apt/sources.list.d/backports.list")
OWN_SUITE = "trixie"


class FreshRoot:
    def __init__(self, workspace: Workspace, suite: str, packages: str) -> None:
        self.root = workspace.scratch / "system"
        self._log = workspace.logs / "system.log"
        # The workbench's sources and options are known to work on this machine.
        sources = [path.read_text().replace(OWN_SUITE, suite) for path in SOURCES]
        options = "--variant=apt --skip=cleanup/apt/lists --aptopt=/etc/apt/apt.conf.d/99mmdebstrap"
        bootstrap = ["mmdebstrap", *options.split(), f"--include={packages}", suite]
        self._call([*bootstrap, str(self.root), *sources])
        shutil.copy("/usr/sbin/policy-rc.d", self.root / "usr/sbin")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.root)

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

    def _call(self, command: list[str]) -> str:
        result = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        with self._log.open("a") as log:
            print(f"$ {command[-1]}\n{result.stdout}", file=log)
        if result.returncode != 0:
            raise RuntimeError(f"`{command[-1]}` failed:\n{result.stdout[-4000:]}")
        return result.stdout
