# SPDX-License-Identifier: GPL-2.0
"""The files of one run, kept apart from those of any other that goes on at the same time."""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Self

CHECKOUT = Path(__file__).resolve().parents[2]
BUILD = CHECKOUT / ".build"
SOFTIBCTL = CHECKOUT / "softibctl"
INIT = BUILD / "cargo/x86_64-unknown-linux-gnu/wheel/softib-guest"
KERNELS = ("stock", "previous", "debug", "bare")


class Workspace:
    """A folder under .build/runs for logs, which stay, and for what the guests use, which goes.

    The module and the programs are copied, so that a rebuild cannot change them mid-run.
    """

    def __init__(self, kernel: str = "stock", module: Path | None = None) -> None:
        runs = BUILD / "runs"
        runs.mkdir(parents=True, exist_ok=True)
        self.kernel = kernel
        self.logs = Path(tempfile.mkdtemp(prefix=time.strftime("%m%d-%H%M%S-"), dir=runs))
        self.scratch = self.logs / "scratch"
        self.scratch.mkdir()
        self.programs = self.scratch / "programs"
        self.programs.mkdir()
        if SOFTIBCTL.exists():
            shutil.copy(SOFTIBCTL, self.programs)
        self.init = Path(shutil.copy(INIT, self.scratch))
        self.module = self.scratch / "softib.ko"
        if module:
            shutil.copy(module, self.module)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.scratch)

    def build_programs(self) -> None:
        """Builds scripts/tests/programs, for the PATH of the guests booted from now on."""
        source, output = CHECKOUT / "scripts/tests/programs", BUILD / "programs"
        subprocess.run(
            ["flock", BUILD / "programs.lock", "make", "-s", "-C", source, f"O={output}"],
            check=True,
        )
        shutil.copytree(output, self.programs, dirs_exist_ok=True)

    def build_client(self, name: str) -> Path:
        """Builds scripts/tests/kernel, and returns one of its modules."""
        source, output = CHECKOUT / "scripts/tests/kernel", BUILD / f"check-{self.kernel}"
        make = ["make", "-s", "-j2", "-C", f"/kernel/{self.kernel}", f"M={source}", f"MO={output}"]
        compiler = ["LLVM=1"] if self.kernel == "debug" else []
        subprocess.run(["flock", f"{output}.lock", *make, *compiler, "modules"], check=True)
        return Path(shutil.copy(output / f"{name}.ko", self.scratch))


def built_module(kernel: str) -> Path:
    """Where the Makefile leaves the module for one of the workbench's kernels."""
    return BUILD / kernel / "softib.ko"
