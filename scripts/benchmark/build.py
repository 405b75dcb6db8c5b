# SPDX-License-Identifier: GPL-2.0
"""Builds the benchmark's C programs and its kernel module, for the guests of a workspace."""

import shutil
import subprocess
from pathlib import Path

from harness.workspace import BUILD, Workspace

HERE = Path(__file__).resolve().parent
OUTPUT = BUILD / "bench-programs"


def install_programs(workspace: Workspace) -> None:
    _make("-C", HERE / "programs", f"O={OUTPUT}")
    shutil.copytree(OUTPUT / "bin", workspace.programs, dirs_exist_ok=True)


def limits_module(workspace: Workspace) -> Path:
    module = workspace.scratch / "bench_limits.ko"
    if not module.exists():
        _make("-C", "/kernel/stock", f"M={HERE}/limits", f"MO={OUTPUT}/limits", "modules")
        shutil.copy(OUTPUT / "limits" / module.name, module)
    return module


def _make(*arguments: str | Path) -> None:
    command = ["flock", f"{OUTPUT}.lock", "make", *map(str, arguments)]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
