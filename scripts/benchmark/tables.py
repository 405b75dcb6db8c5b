# SPDX-License-Identifier: GPL-2.0
"""The results in Markdown, ready for the documentation."""

from benchmark.model import Row
from benchmark.results import Results
from benchmark.rows import LIMITS, SECTIONS
from harness.driver import MODULES

VERDICTS = {True: "yes", False: "**no**", None: "no figure"}


def number(value: float) -> str:
    """With three significant digits or more."""
    decimals = 0 if abs(value) >= 100 or value == 0 else 1 if abs(value) >= 10 else 2
    return f"{value:,.{decimals}f}"


def _targets(row: Row) -> str:
    parts = []
    if target := row.target:
        bound = f"{target.bound:.3g}{'x' if target.relative else ''}"
        parts.append(f"{'≥' if target.is_floor else '≤'} {bound}")
    if row.limit and row.limit.least_share:
        parts.append(f"≥ {row.limit.least_share:.0%}")
    return ", ".join(parts)


def _summary(results: Results, row: Row, driver: str) -> str:
    values, median = results.values(row, driver), results.median(row, driver)
    failed = len(results.failures[row.job, driver])
    if median is None:
        return "failed" if failed else ""
    text = number(median)
    if len(values) > 1:
        text += f" ({number(min(values))} to {number(max(values))})"
    return f"{text}, {failed} failed" if failed else text


def _share(results: Results, row: Row) -> str:
    if row.limit and (share := results.share(row)) and (most := results.bandwidth_of(row.limit)):
        return f"{share:.0%} of {number(most)} ({row.limit.name})"
    return ""


def _cells(results: Results, row: Row) -> dict[str, str]:
    ratio = results.ratio(row)
    return {
        "Work": row.name,
        "Unit": row.unit,
        "Figure" if row in LIMITS else "softib": _summary(results, row, "softib"),
        "rdma_rxe": _summary(results, row, "rxe"),
        "Ratio": "" if ratio is None else f"{ratio:#.3g}x",
        "Beside": _share(results, row),
        "Target": _targets(row),
        "Met": VERDICTS[results.meets_targets(row)] if _targets(row) else "",
    }


def _table(records: list[dict[str, str]]) -> str:
    """Without its empty columns."""
    headings = [heading for heading in records[0] if any(each[heading] for each in records)]
    lines = [headings, *([record[heading] for heading in headings] for record in records)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _faults(results: Results, rows: list[Row]) -> list[str]:
    first_rows = {row.job: row for row in reversed(rows)}
    faults = [
        f"{MODULES[driver]}, {first_rows[job].name}: {_gist(reason)}"
        for (job, driver), reasons in results.failures.items()
        for reason in reasons
    ]
    for driver, complaints in results.complaints.items():
        if complaints:
            faults.append(
                f"{MODULES[driver]}:"
                f" {next((line for line in complaints if 'cut here' not in line), '')}"
            )
    return [f"- {fault}" for fault in dict.fromkeys(faults)]


def _gist(reason: str) -> str:
    """How the command ended, and its first line after perftest's banner, which ends in a rule."""
    first, _, output = reason.partition("\n")
    said = output.rpartition("-----")[2].strip().partition("\n")[0]
    return f"{first.rpartition('` ')[2]} {said}".strip(" :")


def markdown(results: Results, rows: list[Row]) -> str:
    parts = []
    for title, section in SECTIONS.items():
        if records := [_cells(results, row) for row in section if row in rows]:
            parts += [f"## {title}", _table(records)]
    if faults := _faults(results, rows):
        parts += ["## Failures", "\n".join(faults)]
    return "\n\n".join(parts)
