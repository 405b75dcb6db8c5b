# SPDX-License-Identifier: GPL-2.0
"""Lets several actors use one guest at once. Their commands overlap there; here they take turns."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from harness.waiting import HANG_SECONDS

POLL_SECONDS = 0.25
# Once the time is up, the quick keep the slow company for so many turns, but do not starve them.
OVERTIME_TURNS = 5


@dataclass(frozen=True)
class Wait:
    what: str
    is_over: Callable[[], object]
    began: float = field(default_factory=time.monotonic)


# It is resumed when the wait that it has yielded is over.
type Turn = Iterator[Wait]


def pause(seconds: float) -> Turn:
    end = time.monotonic() + seconds
    yield Wait("a pause", lambda: time.monotonic() >= end)


def run(
    actors: Mapping[str, Callable[[], Turn]], seconds: float, watch: Callable[[], None]
) -> Counter[str]:
    """Repeats their turns until the time is up and each has had one, and returns how many.

    `watch` is called throughout.
    """
    end = time.monotonic() + seconds
    turns: Counter[str] = Counter()
    running: dict[str, tuple[Turn, Wait]] = {}

    def resume(name: str, turn: Turn) -> None:
        if wait := next(turn, None):
            running[name] = turn, wait
        else:
            turns[name] += 1

    def is_due(name: str) -> bool:
        is_overtime = len(turns) < len(actors) and turns[name] < OVERTIME_TURNS
        return time.monotonic() < end or is_overtime

    while running or any(map(is_due, actors)):
        for name, actor in actors.items():
            if name not in running:
                if is_due(name):
                    resume(name, actor())
            elif (wait := running[name][1]).is_over():
                resume(name, running.pop(name)[0])
            elif time.monotonic() > wait.began + HANG_SECONDS:
                raise TimeoutError(f"{name} has waited {HANG_SECONDS:.0f} s for {wait.what}")
        watch()
        time.sleep(POLL_SECONDS)
    return turns
