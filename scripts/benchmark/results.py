# SPDX-License-Identifier: GPL-2.0
"""The figures of all rounds, and what follows from them."""

import statistics
from collections import defaultdict

from benchmark.measures import Figures
from benchmark.model import Job, Limit, Row


class Results:
    def __init__(self) -> None:
        self.figures: dict[tuple[Job, str], list[Figures]] = defaultdict(list)
        """By job and driver, one for each round that succeeded."""
        self.failures: dict[tuple[Job, str], list[str]] = defaultdict(list)
        """Likewise, why each of the others failed."""
        self.complaints: dict[str, list[str]] = defaultdict(list)
        """The kernel's warnings, by the driver that was loaded."""

    def values(self, row: Row, driver: str) -> list[float]:
        return [figures[row.figure] * row.scale for figures in self.figures[row.job, driver]]

    def median(self, row: Row, driver: str = "softib") -> float | None:
        values = self.values(row, driver)
        return statistics.median(values) if values else None

    def ratio(self, row: Row) -> float | None:
        """softib's median over rdma_rxe's, unless the target is on softib's own figure."""
        ours, theirs = self.median(row), self.median(row, "rxe")
        if ours is None or not theirs or (row.target and not row.target.relative):
            return None
        return ours / theirs

    def share(self, row: Row) -> float | None:
        """softib's median over the row's limit."""
        ours, most = self.median(row), row.limit and self.bandwidth_of(row.limit)
        return ours / most if ours and most else None

    def meets_targets(self, row: Row) -> bool | None:
        """None if a figure is missing."""
        verdicts = []
        if row.target:
            value = self.ratio(row) if row.target.relative else self.median(row)
            verdicts.append(None if value is None else row.target.is_met_by(value))
        if row.limit and row.limit.least_share:
            share = self.share(row)
            verdicts.append(None if share is None else share >= row.limit.least_share)
        return None if None in verdicts else all(verdicts)

    def bandwidth_of(self, limit: Limit) -> float | None:
        seconds = 0.0
        for each in limit.passes:
            if not (bandwidth := self.median(each)):
                return None
            seconds += 1 / bandwidth
        return 1 / seconds

    @property
    def softib_has_faults(self) -> bool:
        failed = any(why for (_, driver), why in self.failures.items() if driver == "softib")
        return failed or bool(self.complaints["softib"])
