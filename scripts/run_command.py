# SPDX-License-Identifier: GPL-2.0
"""Runs a user's shell command in a guest with a link up: run_command.py FOLDER PATH COMMAND

FOLDER appears in the guest at PATH, which is where the user has it. At any other place, a suite
that cleans up its own scratch folders could delete it.
"""

import sys
from pathlib import Path

from harness import installation, topology
from harness.driver import Driver
from harness.guest import Guest, GuestLostError
from harness.machine import Options
from harness.workspace import CHECKOUT, Workspace, built_module
from softib_run.host import hides_the_system

OUTPUT = "/run/output"
PROGRAMS = "/run/programs"
USAGE = 2
POLL_SECONDS = 0.2
# As `timeout` and `git bisect run` have it: the fault is not the command's.
GUEST_LOST = 125


def show(output: bytes) -> None:
    sys.stdout.buffer.write(output)
    sys.stdout.buffer.flush()


def mount_work(guest: Guest, path: Path) -> None:
    # Suites expect to make their mount points in /mnt.
    guest.run(f"mount -t tmpfs none /mnt; cp -r {guest.workspace.programs} {PROGRAMS}")
    guest.request("prepend_path", PROGRAMS)
    if path.is_relative_to(CHECKOUT):
        guest.run(["mount", "-t", "tmpfs", "none", CHECKOUT])
    guest.run(["mount", "--mkdir", "-t", "virtiofs", "work", path])


def run(guest: Guest, path: Path, command: str) -> int:
    """Shows the command's output as it comes, and returns its status as a shell would."""
    mount_work(guest, path)
    guest.read_fifo(OUTPUT)
    redirected = f'cd "$1" && exec bash -c "$0" bash >{OUTPUT} 2>&1'
    process = guest.start(["sh", "-c", redirected, command, path])
    while (result := process.poll()) is None:
        show(guest.read_fifo(OUTPUT, POLL_SECONDS))
    show(guest.read_fifo(OUTPUT))
    guest.run(["sync", "-f", path])
    return result.status if result.status >= 0 else 128 - result.status


def main(folder: Path, path: Path, command: str) -> int:
    if hides_the_system(path):
        print(f"{path} would hide the guest's own files: run from another folder", file=sys.stderr)
        return USAGE
    # The guest cannot write to its root. The checkout is not part of that, and must not change.
    if not (path.is_relative_to(CHECKOUT) or path.is_relative_to("/dev")):
        path.mkdir(parents=True, exist_ok=True)
    with (
        Workspace(module=built_module("stock")) as workspace,
        Guest(workspace, options=Options(work=folder)) as guest,
    ):
        installation.install(guest)
        guest.run("modprobe softib")
        topology.lone_endpoint(Driver(guest, "softib"))
        status = run(guest, path, command)
        for line in guest.take_complaints():
            print(f"kernel: {line}", file=sys.stderr)
        return status


if __name__ == "__main__":
    try:
        sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]))
    except GuestLostError as error:
        print(error, file=sys.stderr)
        sys.exit(GUEST_LOST)
