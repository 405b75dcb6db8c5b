# SPDX-License-Identifier: GPL-2.0
"""What a row of the benchmark consists of."""

from dataclasses import dataclass

from benchmark.measures import Measure
from benchmark.networks import Network

BOTH = ("softib", "rxe")


@dataclass(frozen=True, eq=False)
class Job:
    """One run, which may give the figures of several rows."""

    network: Network
    measure: Measure
    drivers: tuple[str, ...] = BOTH
    counting: bool = False
    """It needs the guest whose clock counts instructions, and one round is enough."""


@dataclass(frozen=True)
class Target:
    """A bound on softib's figure divided by rdma_rxe's or, if not `relative`, on the figure."""

    bound: float
    is_floor: bool
    relative: bool

    def is_met_by(self, value: float) -> bool:
        return value >= self.bound if self.is_floor else value <= self.bound


@dataclass(frozen=True)
class Limit:
    """The speed of the same work without RDMA, in some passes, one after another."""

    name: str
    passes: tuple["Row", ...]
    least_share: float | None = None
    """The share of it that softib is to reach."""


@dataclass(frozen=True)
class Row:
    name: str
    job: Job
    figure: str
    unit: str
    target: Target | None = None
    limit: Limit | None = None
    scale: float = 1


def ratio_at_least(bound: float) -> Target:
    return Target(bound, is_floor=True, relative=True)


def ratio_at_most(bound: float) -> Target:
    return Target(bound, is_floor=False, relative=True)


def at_least(bound: float) -> Target:
    return Target(bound, is_floor=True, relative=False)


def at_most(bound: float) -> Target:
    return Target(bound, is_floor=False, relative=False)
