# SPDX-License-Identifier: GPL-2.0
"""Reads the table that perftest prints."""

import re

# A heading is such as "#bytes", "BW average[MiB/sec]" or "99% percentile[usec]".
_HEADING = re.compile(r"#\w+|\S[^\[]*\[[^\]]*\]")


def parse(output: str) -> list[dict[str, float]]:
    """A row for each message size, by the table's own headings."""
    headings: list[str] = []
    rows = []
    for line in output.splitlines():
        cells = line.split()
        if cells[:1] == ["#bytes"]:
            headings = _HEADING.findall(line)
        elif headings and len(cells) == len(headings) and cells[0].isdigit():
            rows.append(dict(zip(headings, map(float, cells), strict=True)))
    return rows
