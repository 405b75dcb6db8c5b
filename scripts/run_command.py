# SPDX-License-Identifier: GPL-2.0
"""Runs a user's shell command in a guest with a link up: run_command.py FOLDER COMMAND"""

import sys
from pathlib import Path

from harness import topology
from harness.driver import Driver
from harness.guest import Guest, GuestLostError
from harness.machine import Options
from harness.workspace import Workspace, built_module

OUTPUT = "/run/output"
MOUNT_POINT = "/mnt"
POLL_SECONDS = 0.2
# As `timeout` and `git bisect run` have it: the fault is not the command's.
GUEST_LOST = 125


def show(output: bytes) -> None:
    sys.stdout.buffer.write(output)
    sys.stdout.buffer.flush()


def run(guest: Guest, command: str) -> int:
    """Shows the command's output as it comes, and returns its status as a shell would."""
    guest.run(f"mount -t virtiofs work {MOUNT_POINT}")
    guest.read_fifo(OUTPUT)
    redirected = f'cd {MOUNT_POINT} && exec bash -c "$0" bash >{OUTPUT} 2>&1'
    process = guest.start(["sh", "-c", redirected, command])
    while (result := process.poll()) is None:
        show(guest.read_fifo(OUTPUT, POLL_SECONDS))
    show(guest.read_fifo(OUTPUT))
    guest.run(f"sync -f {MOUNT_POINT}")
    return result.status if result.status >= 0 else 128 - result.status


def main(folder: str, command: str) -> int:
    with (
        Workspace(module=built_module("stock")) as workspace,
        Guest(workspace, options=Options(work=Path(folder))) as guest,
    ):
        driver = Driver(guest, "softib")
        driver.load()
        guest.run("modprobe ib_umad")
        topology.lone_endpoint(driver)
        status = run(guest, command)
        for line in guest.take_complaints():
            print(f"kernel: {line}", file=sys.stderr)
        return status


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except GuestLostError as error:
        print(error, file=sys.stderr)
        sys.exit(GUEST_LOST)
