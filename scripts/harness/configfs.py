# SPDX-License-Identifier: GPL-2.0
"""Sets up the kernel's storage targets, which outlive a test unless they are taken down."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from harness.guest import Guest

ROOT = "/sys/kernel/config"
FABRIC = f"{ROOT}/softib"


class Changes:
    """Each is a path under `ROOT`, and is undone in the opposite order."""

    def __init__(self, guest: Guest, undo: ExitStack) -> None:
        self._guest = guest
        self._undo = undo

    def make_folders(self, *paths: str) -> None:
        self._guest.run(["mkdir", *paths])
        self._undo.enter_context(self._guest.finally_run(["rmdir", *reversed(paths)]))

    def link(self, path: str, to: str) -> None:
        self._guest.run(["ln", "-s", to, path])
        self._undo.enter_context(self._guest.finally_run(["rm", "-f", path]))


def mount(guest: Guest) -> None:
    guest.run(f"mountpoint -q {ROOT} || mount -t configfs configfs {ROOT}")


@contextmanager
def changes(guest: Guest) -> Iterator[Changes]:
    mount(guest)
    with ExitStack() as undo:
        yield Changes(guest, undo)
