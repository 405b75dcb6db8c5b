# SPDX-License-Identifier: GPL-2.0
"""The examples of the manual, for the tests that run them."""

import re

from harness.guest import Guest
from harness.workspace import CHECKOUT


def blocks(page: str, language: str) -> list[str]:
    text = (CHECKOUT / "Documentation" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def examples(page: str) -> list[tuple[str, list[str]]]:
    """Each command of the `console` blocks, with the lines that the page shows below it."""
    pairs = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks(page, "console")), re.MULTILINE)
    return [(command, shown.splitlines()) for command, shown in pairs]


def lines_not_printed(guest: Guest, command: str, shown: list[str]) -> list[str]:
    """Runs an example. In a line that is shown, … stands for any text."""
    output = guest.run(["bash", "-c", command], check=False).output
    patterns = {line: ".*".join(map(re.escape, line.split("…"))) for line in shown}
    return [line for line, pattern in patterns.items() if not re.search(pattern, output)]
