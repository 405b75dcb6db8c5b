# SPDX-License-Identifier: GPL-2.0
"""Which work is passed to a second CPU."""

import pytest

from harness import tools


def relays(pair, command):
    tools.perftest(*pair.ends, f"{command} -n 1000").wait()
    return [end.counters()["relays"] for end in pair.ends]


@pytest.mark.parametrize("verb", ["write", "send", "read"])
def test_a_bulk_transfer_uses_a_second_cpu(pair, verb):
    requester, responder = relays(pair, f"ib_{verb}_bw -s 65536")
    assert requester > 0
    assert responder > 0


def test_a_lone_message_is_placed_where_it_arrives(pair):
    """The first few leave in parts, while the limit of their egress queue grows."""
    _, responder = relays(pair, "ib_write_bw -s 32768 -t 1")
    assert responder < 100


def test_pinned_programs_stay_on_their_cpu(pair):
    assert relays(pair, "taskset -c 1 ib_write_bw -s 65536") == [0, 0]
