# SPDX-License-Identifier: GPL-2.0
"""The PSN window grows on a long path, and a slow peer is not overrun."""

import re

import pytest

from harness import tools
from harness.cases import Case
from harness.waiting import wait_until

BASE_WINDOW = 256


def delay(end, milliseconds):
    end.run(f"tc qdisc add dev {end.netdev} root netem delay {milliseconds}ms limit 100000")


def window(end):
    qps = end.run(f"rdma -dd resource show qp link {end.link}").output
    return max(map(int, re.findall(r"window (\d+)", qps)), default=0)


def wait_for_growth(end, command, server):
    if end.guest.workspace.kernel.name == "debug":
        pytest.skip("the debug kernel sends too slowly to fill even the base window")
    exchange = tools.perftest(end, server, f"{command} -s 65536 -u 20 --run_infinitely")
    wait_until(lambda: window(end) > 2 * BASE_WINDOW, "the window to grow")
    exchange.kill()


@pytest.mark.parametrize("verb", ["write", "read"])
def test_the_window_grows(pair, verb):
    delay(pair.left, 300)

    wait_for_growth(pair.left, f"ib_{verb}_bw", pair.right)

    assert pair.left.counters()["completer_retry_err"] == 0


def test_mix_on_a_long_path(pair):
    for end in pair.ends:
        delay(end, 5)

    Case("mix", "pipelined_mix").run_between(pair, seed=8, requests=500)


def test_a_grown_window_does_not_overrun_rxe(cabled_to_rxe):
    softib, rxe = cabled_to_rxe.ends
    delay(softib, 300)

    wait_for_growth(softib, "ib_write_bw", rxe)

    assert rxe.counters()["out_of_seq_request"] == 0
    assert softib.counters()["completer_retry_err"] == 0
