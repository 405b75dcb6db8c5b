# SPDX-License-Identifier: GPL-2.0
"""A fresh Debian in a folder, which commands enter by chroot."""

import shutil
import subprocess
from pathlib import Path
from typing import Self

from harness.workspace import Workspace

SOURCES = Path("/etc/apt/sources.list"), Path("/etc/apt/sources.list.d/backports.list")
OWN_SUITE = "trixie"
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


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
        # A process in a plain chroot may not make user namespaces.
        entering = (
            f"mount --bind {self.root} {self.root}\n{mounting}"
            f'cd {self.root}; mount --no-mtab --move . /; exec chroot . bash -ec "$0"'
        )
        return self._call(["unshare", "--mount", "sh", "-ec", entering, script])

    def add_user(self) -> None:
        """The user is called "one"."""
        # The host's certificates are those that suit its network.
        shutil.copy("/etc/host-certificates.crt", self.root / CERTIFICATES[1:])
        self.run("useradd --create-home one")

    def run_as_user(self, script: str, binds: dict[Path, str] | None = None) -> str:
        """As `run`, in the user's home."""
        start = f"cd; export PATH=~/.local/bin:$PATH PIP_CERT={CERTIFICATES}"
        (self.root / "script").write_text(f"{start}\n{script}")
        return self.run("su one -c 'bash -e /script'", binds)

    def _call(self, command: list[str]) -> str:
        result = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        with self._log.open("a") as log:
            print(f"$ {command[-1]}\n{result.stdout}", file=log)
        if result.returncode != 0:
            raise RuntimeError(f"`{command[-1]}` failed:\n{result.stdout[-4000:]}")
        return result.stdout
