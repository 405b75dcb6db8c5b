# SPDX-License-Identifier: GPL-2.0
"""The shortest `make soak`: everything comes and goes at least once, under verified traffic."""

import pytest

from harness.hardware import Options
from soaking import actors, epochs


@pytest.mark.parametrize(
    ("cpus", "force_tasklets"), [(2, True), (4, False)], ids=["2cpus-tasklets", "4cpus-inline"]
)
def test_soak(pool, cpus, force_tasklets):
    with pool.boot(f"soak{cpus}", Options(cpus=cpus)) as guest:
        turns = epochs.run(guest, force_tasklets, seconds=0, seed=str(cpus))

    assert turns.keys() == {"unloading", *(actor.__name__ for actor in actors.ALL)}
