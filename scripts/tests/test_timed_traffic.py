# SPDX-License-Identifier: GPL-2.0
"""The verbs over timed cables and through a tunnel."""

from functools import partial

import pytest

from harness import shaping, tools
from harness.cases import Case, each_case
from harness.shared_network import Layout

MIX = Case("mix", "mix_behind_queues")
LAYOUTS = {
    "timed": Layout(shaping.timed_pair),
    "tunnel": Layout(shaping.tunnelled_pair),
}
each_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=list(LAYOUTS))


@each_layout
def test_nothing_is_lost_or_resent(network, layout):
    with network.use(layout) as pair:
        MIX.run_between(pair, seed=1, requests=300)
        MIX.run_between(pair, ip_version=6, seed=2, requests=100)
        for command in "ib_send_bw -c UD -e", "ib_send_bw -c UC -s 65536 -e", "ib_read_bw -e":
            tools.perftest(*pair.ends, f"{command} -n 200").wait()

        for end in pair.ends:
            counters = end.counters()
            assert (counters["out_of_seq_request"], counters["rcvd_overflow_pkts"]) == (0, 0)


@each_layout
def test_ipoib_with_its_multicast(network, layout):
    with network.use(layout, keep=False) as pair:
        left, right = pair.with_ipoib().ends

        assert "3 received" in left.run(f"ping -c 3 -i 0.2 -w 100 -s 8000 {right.ipv4}").output
        assert tools.rping(left, right, "-C 3 -S 4000").wait().count("ping data") == 3


def test_a_tunnel_over_ipv6(network):
    with network.use(Layout(partial(shaping.tunnelled_pair, ip_version=6)), keep=False) as pair:
        MIX.run_between(pair, seed=3, requests=100)


@pytest.mark.long
@each_case("transfers", "uc", "srq")
@each_layout
def test_the_verbs(network, layout, case):
    with network.use(layout) as pair:
        case.run_between(pair)
