# SPDX-License-Identifier: GPL-2.0
"""The caller's terminal."""

import os
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager

from softib_run.plan import Size

STREAMS = (0, 1, 2)


def is_in_foreground() -> bool:
    """A job in the background would be stopped for reading or changing its terminal."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return True


def shared_streams() -> list[bool]:
    """Which standard streams get a terminal in the guest.

    In a pipeline the keys stay with this terminal, since another program may be reading them.
    """
    is_interactive = os.isatty(0) and os.isatty(1) and is_in_foreground()
    return [is_interactive, os.isatty(1), os.isatty(2)]


def size() -> Size:
    stream = next(filter(os.isatty, STREAMS), None)
    columns, rows = (0, 0) if stream is None else os.get_terminal_size(stream)
    return Size(rows, columns)


@contextmanager
def raw() -> Iterator[None]:
    """The guest's terminal does the editing and makes the signals."""
    modes = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, modes)
