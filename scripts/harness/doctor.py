# SPDX-License-Identifier: GPL-2.0
"""Runs `softibctl doctor`."""

import json
from typing import Any

from harness.guest import Guest


def findings(guest: Guest, check: str) -> list[dict[str, Any]]:
    output = guest.run("softibctl doctor --json", check=False).output
    return [each for each in json.loads(output) if each["check"] == check]
