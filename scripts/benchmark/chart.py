# SPDX-License-Identifier: GPL-2.0
"""Draws how many times better than rdma_rxe softib is, as bars on a logarithmic scale."""

import math
from dataclasses import dataclass
from html import escape

from benchmark.model import Row
from benchmark.results import Results

WIDTH, LEFT, RIGHT = 780, 250, 700
TOP, PITCH, BOTTOM = 56, 24, 34
MET, MISSED, GRID, INK = "#2b7bba", "#d9822b", "#dddddd", "#222222"


@dataclass(frozen=True)
class Bar:
    name: str
    gain: float
    target: float


def _bars(results: Results, rows: list[Row]) -> list[Bar]:
    bars = []
    for row in rows:
        if row.target and (ratio := results.ratio(row)) and ratio > 0:
            power = 1 if row.target.is_floor else -1
            bars.append(Bar(row.name, ratio**power, row.target.bound**power))
    return bars


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'


def _upright(x: float, top: float, bottom: float, colour: str, width: int = 1) -> str:
    return f'<path d="M{x:.1f} {top}V{bottom}" stroke="{colour}" stroke-width="{width}"/>'


def svg(results: Results, rows: list[Row]) -> str | None:
    """None if no row has a ratio."""
    if not (bars := _bars(results, rows)):
        return None
    low = min(0, math.floor(math.log2(min(bar.gain for bar in bars))))
    high = max(1, math.ceil(math.log2(max(max(bar.gain, bar.target) for bar in bars))))
    foot = TOP + PITCH * len(bars)

    def x_of(gain: float) -> float:
        return LEFT + (RIGHT - LEFT) * (math.log2(gain) - low) / (high - low)

    shapes = [
        '<rect width="100%" height="100%" fill="white"/>',
        _text(LEFT, 22, "softib: times better than rdma_rxe, on a logarithmic scale"),
        _text(LEFT, 40, "A black mark is the target; an orange bar falls short of it."),
    ]
    for gain in (2.0**power for power in range(low, high + 1)):
        shapes.append(_upright(x_of(gain), TOP, foot, GRID))
        shapes.append(_text(x_of(gain), foot + 18, f"{gain:g}x", "middle"))
    for index, bar in enumerate(bars):
        y = TOP + PITCH * index
        start, end = sorted([x_of(1), x_of(bar.gain)])
        colour = MET if bar.gain >= bar.target else MISSED
        shapes += [
            _text(LEFT - 10, y + 16, bar.name, "end"),
            f'<path d="M{start:.1f} {y + 12}H{end:.1f}" stroke="{colour}" stroke-width="14"/>',
            _upright(x_of(bar.target), y + 2, y + 22, INK, 2),
            _text(max(end, x_of(bar.target)) + 6, y + 16, f"{bar.gain:#.3g}x"),
        ]
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{foot + BOTTOM}"'
        f' font-family="sans-serif" font-size="13" fill="{INK}">'
    )
    return "\n".join(["<!-- SPDX-License-Identifier: GPL-2.0 -->", opening, *shapes, "</svg>\n"])
