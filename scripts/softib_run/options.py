# SPDX-License-Identifier: GPL-2.0
"""The command line."""

import argparse
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from softib_run.errors import OWN_FAILURE

MAX_CPUS = 64
MAX_NODES = 16
LEAST_MEMORY_MIB = 256

EXAMPLES = """examples:
  softib-run -- make check
  softib-run --nodes 4 -- mpirun -n 4 ./job
  softib-run --check --shake 7 -- ./job
  softib-run --capture job.pcapng --inject 'drop --probability 1%' -- ./job

It ends with the command's status, with 124 after --timeout, and with 125 if the guest has failed.
A finding of --check, or a rule of --inject that has never fired, turns a status of 0 into 1.
"""


@dataclass(frozen=True)
class Options:
    command: list[str]
    cpus: int
    memory: int
    """In MiB."""
    timeout: float | None
    root: bool
    kernel: Path | None
    modules: Path | None
    append: list[str]
    net: bool
    capture: Path | None
    inject: list[list[str]]
    check: bool
    ignore: list[str]
    shake: int | None
    fast: bool
    nodes: int
    separate: bool
    fabric: Path | None
    like: str | None


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """The usual status, 2, could be the command's."""
        self.exit(OWN_FAILURE, f"{self.prog}: {message}; see --help\n")


def _up_to(most: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if not text.isdecimal() or not 1 <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"expected a number from 1 to {most}, not {text!r}")
        return int(text)

    return count


def _mebibytes(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([MG])(?:i?B)?", text, re.IGNORECASE)
    size = int(float(match[1]) * (1024 if match[2] in "Gg" else 1)) if match else 0
    if size < LEAST_MEMORY_MIB:
        raise argparse.ArgumentTypeError(
            f"expected at least {LEAST_MEMORY_MIB}M, written like 512M or 4G, not {text!r}"
        )
    return size


def _seconds(text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([smh]?)", text)
    if not match or not float(match[1]):
        raise argparse.ArgumentTypeError(f"expected a time like 90s, 10m or 1h, not {text!r}")
    return float(match[1]) * {"": 1, "s": 1, "m": 60, "h": 3600}[match[2]]


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 1 << 64:
        raise argparse.ArgumentTypeError(f"expected a whole number of 64 bits, not {text!r}")
    return int(text)


def _rule(text: str) -> list[str]:
    words = shlex.split(text)
    if not words or "--" in words:
        raise argparse.ArgumentTypeError("expected a rule like 'drop --probability 1%'")
    return words


def _parser() -> _Parser:
    parser = _Parser(
        prog="softib-run",
        usage="softib-run [OPTION...] -- COMMAND [ARGUMENT...]",
        description="Runs a command in a virtual machine that has RDMA devices and this machine's\n"
        "files. Only what it writes in the present folder stays.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    add("--cpus", type=_up_to(MAX_CPUS), default=2, metavar="N", help="default: 2")
    add("--memory", type=_mebibytes, default=2048, metavar="SIZE", help="default: 2G")
    add("--timeout", type=_seconds, metavar="TIME", help="end the guest this long after its start")
    add("--root", action="store_true", help="run the command as root in the guest")
    add("--nodes", type=_up_to(MAX_NODES), default=1, metavar="N", help="hosts, with a device each")
    add("--separate", action="store_true", help="make each host a virtual machine of its own")
    add("--fabric", type=Path, metavar="FILE", help="give them HCAs of this topology, not RoCE")
    add(
        "--like",
        metavar="PROFILE",
        help="give each device another adapter's limits: connectx, e810, broadcom, strict,"
        " or a file with the output of 'ibv_devinfo -v'",
    )
    add("--capture", type=Path, metavar="FILE", help="write the first host's packets as pcapng")
    add(
        "--inject",
        type=_rule,
        action="append",
        default=[],
        metavar="RULE",
        help="hold a rule of 'softibctl inject', whose device is the first host's by default",
    )
    add("--check", action="store_true", help="explain failures, and report unpunished mistakes")
    add("--ignore", action="append", default=[], metavar="A,B", help="reasons that --check accepts")
    add("--shake", type=_seed, metavar="SEED", help="vary the devices' timing and placement")
    add("--fast", action="store_true", help="read send buffers at once, and not late")
    add("--net", action="store_true", help="let the guest reach what this machine can")
    add("--kernel", type=Path, metavar="IMAGE", help="boot this kernel, which has softib installed")
    add("--modules", type=Path, metavar="FOLDER", help="its modules; default: /lib/modules/RELEASE")
    add(
        "--append",
        action="append",
        default=[],
        metavar="TEXT",
        help="parameters of the kernel and its modules, such as softib.max_gids=8",
    )
    return parser


def parse(arguments: Sequence[str] | None) -> Options:
    parser = _parser()
    found = parser.parse_args(arguments)
    if found.command[:1] == ["--"]:
        del found.command[0]
    if not found.command:
        parser.error("there is no command")
    if found.modules and not found.kernel:
        parser.error("--modules needs --kernel")
    if found.ignore and not found.check:
        parser.error("--ignore needs --check")
    if found.fast and (found.check or found.shake is not None):
        parser.error("--fast excludes --check and --shake, which read buffers late")
    return Options(**vars(found))
