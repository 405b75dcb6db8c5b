# SPDX-License-Identifier: GPL-2.0
"""How a run fails when its command is not to blame. The statuses are those of `timeout`."""

import sys

TIMED_OUT = 124
OWN_FAILURE = 125


class RunError(Exception):
    """Its text is for the user."""


def say(text: str) -> None:
    for line in text.splitlines():
        print(f"softib-run: {line}", file=sys.stderr)
