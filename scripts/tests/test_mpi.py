# SPDX-License-Identifier: GPL-2.0
"""Open MPI on four ranks, two on each link, with programs/mpi/ranks.c."""

import re

import pytest

from harness import traffic

PARTS = ["point-to-point", "collectives", "one-sided"]
PASSED = re.compile(r"(\S+) passed on 4 ranks: (\d+) bytes\n")
RANK_SCRIPT = "/tmp/rank.sh"

# Four ranks poll on two CPUs.
TIMEOUT_SECONDS = 600

# Debian's configuration turns UCX off, and Open MPI's own allows it only Mellanox's devices.
OVER_UCX = "--mca pml ucx --mca osc ucx --mca opal_common_ucx_devices any"
NO_TCP_OR_SHM = "--mca btl self --mca coll ^sm"

# UCX has its default kind of fence only for mlx5, and says so for each atomic over rc_verbs.
ABOUT_FENCES = re.compile(r"flush\(remote\) is not supported|error during flush: Unsupported")


def run_ranks(pair, transports, environment=""):
    """Requires every part to pass, over the links. Returns what else was printed."""
    # All ranks stay in mpirun's namespace, to reach it. Their links still send over the veth.
    pair.left.guest.write(
        RANK_SCRIPT,
        f"link={pair.left.link}; [ $OMPI_COMM_WORLD_RANK -lt 2 ] || link={pair.right.link}\n"
        f"export UCX_TLS={transports},self UCX_NET_DEVICES=$link:1 {environment}\n"
        f"exec mpi-ranks {' '.join(PARTS)}\n",
    )
    command = f"mpirun --allow-run-as-root --oversubscribe -n 4 {OVER_UCX} {NO_TCP_OR_SHM}"
    with traffic.measure(pair.left) as left, traffic.measure(pair.right) as right:
        output = pair.left.run(f"{command} sh {RANK_SCRIPT}", TIMEOUT_SECONDS).output

    crossed = dict(PASSED.findall(output))
    assert list(crossed) == PARTS
    assert min(left.received, right.received) >= sum(map(int, crossed.values()))
    return PASSED.sub("", output).splitlines()


def test_mpi_over_rc(pair):
    # UCX sets up its RC connections through UD.
    messages = run_ranks(pair, "rc_verbs,ud_verbs")

    assert [line for line in messages if not ABOUT_FENCES.search(line)] == []


def test_mpi_over_ud(pair):
    assert run_ranks(pair, "ud_verbs") == []


@pytest.mark.long
def test_mpi_over_rc_is_quiet_with_weak_fences(pair):
    assert run_ranks(pair, "rc_verbs,ud_verbs", "UCX_FENCE_MODE=weak") == []
