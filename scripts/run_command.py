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
from harness.hardware import ENVIRONMENT, Options
from harness.workspace import Workspace, built_module
from softib_run.host import hides_the_system
from softib_run.plan import Launch

PROGRAMS = "/run/programs"
USAGE = 2
# As `timeout` and `git bisect run` have it: the fault is not the command's.
GUEST_LOST = 125


def run(guest: Guest, path: Path, command: str) -> int:
    """Returns the command's status as a shell would."""
    # Suites expect to make their mount points in /mnt. The folder may hide the programs.
    guest.run(f"mount -t tmpfs none /mnt; cp -r {guest.workspace.programs} {PROGRAMS}")
    guest.run(["mount", "--mkdir", "-t", "virtiofs", "work", path])
    environment = ENVIRONMENT | {"PATH": f"{PROGRAMS}:{ENVIRONMENT['PATH']}"}
    script = 'bash -c "$0" bash 2>&1; status=$?; sync -f "$1"; exit $status'
    report = guest.attach(Launch(["sh", "-c", script, command, str(path)], environment, path))
    for record in report.log:
        if record.is_complaint:
            print(f"kernel: {record.text}", file=sys.stderr)
    status = report.status or 0
    return status if status >= 0 else 128 - status


def main(folder: Path, path: Path, command: str) -> int:
    if hides_the_system(path):
        print(f"{path} would hide the guest's own files: run from another folder", file=sys.stderr)
        return USAGE
    with (
        Workspace(module=built_module("stock")) as workspace,
        Guest(workspace, options=Options(work=folder, attachable=True)) as guest,
    ):
        installation.install(guest)
        guest.run("modprobe softib")
        topology.lone_endpoint(Driver(guest, "softib"))
        return run(guest, path, command)


if __name__ == "__main__":
    try:
        sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]))
    except GuestLostError as error:
        print(error, file=sys.stderr)
        sys.exit(GUEST_LOST)
