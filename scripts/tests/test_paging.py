# SPDX-License-Identifier: GPL-2.0
"""On-demand paging, with a region for each buffer and with one for the whole address space."""

from dataclasses import replace
from functools import partial

import pytest

from harness import topology
from harness.cases import Case, each_case
from harness.shared_network import Layout
from harness.topology import Pair

# Its MTU admits a datagram of a page.
DIRECT = Layout(partial(topology.veth_pair, mtu=9000))
TASKLETS = replace(DIRECT, module_parameters="force_tasklets=1")


@each_case("paging", "paging_changes", "prefetch")
@pytest.mark.parametrize("region", ["explicit", "implicit"])
def test_paging(network, case, region):
    with network.use(DIRECT) as pair:
        case.run_between(pair, region=region)


@each_case("paging")
def test_paging_within_one_device(network, case):
    with network.use(DIRECT) as pair:
        case.run_between(Pair(pair.left, pair.left), region="explicit")


@each_case("stalls", except_for=Case("stalls", "for_ever"))
@pytest.mark.parametrize("by", ["userfaultfd", "fuse"])
def test_a_fault_that_blocks(network, case, by):
    with network.use(DIRECT) as pair, pair.left.guest.finally_run("rm -f /tmp/go"):
        case.run_between(pair, region="explicit", by=by, until="/tmp/go")


@each_case("paging")
def test_paging_with_forced_tasklets(network, case):
    with network.use(TASKLETS) as pair:
        case.run_between(pair, region="implicit")
