# SPDX-License-Identifier: GPL-2.0
"""The verbs and the stock tools across three switches, with OpenSM."""

import re

import pytest

from harness import fabric, tools
from harness.cases import Case, each_case
from harness.shared_network import Layout
from harness.topology import Pair
from harness.waiting import wait_until

TREE = Layout(fabric.managed_pair)
TASKLETS = Layout(fabric.managed_pair, module_parameters="force_tasklets=1")
PARTITIONED = Layout(fabric.partitioned_pair)


@each_case(
    "transfers",
    "completions",
    "states",
    "protection",
    "uc",
    "srq",
    "memory_windows",
    "placement",
    "checksums",
)
def test_by_lid(network, case):
    with network.use(TREE) as pair:
        case.run_between(pair)


@pytest.mark.long
@each_case("limits", "rings", "streams", "cq_resize")
def test_more_by_lid(network, case):
    with network.use(TREE) as pair:
        case.run_between(pair)


@pytest.mark.long
@each_case("paging")
def test_paging_with_global_routes(network, case):
    with network.use(TREE) as pair:
        case.run_between(pair, ip_version=6, region="explicit")


@each_case("mads")
def test_malformed_mads(network, case):
    with network.use(TREE) as pair:
        # The core refuses some before they leave, and says so. Only root can send them.
        pair.left.guest.allow_complaint("Invalid directed route")
        case.run_between(pair)


def test_with_global_routes(network):
    with network.use(TREE) as pair:
        Case("mix", "pipelined_mix").run_between(pair, ip_version=6, seed=1, requests=300)


def test_within_one_hca(network):
    with network.use(TREE) as pair:
        Case("mix", "pipelined_mix").run_between(Pair(pair.left, pair.left), seed=2, requests=300)


def test_a_full_receiver_pushes_back(network):
    def waits(pair):
        return int(re.search(r"PortXmitWait:\.*(\d+)", pair.left.diagnose("perfquery"))[1])

    with network.use(TREE) as pair:
        guest, before = pair.left.guest, waits(pair)
        incast = Case("lossless", "incast").start_between(pair, region="explicit", until="/tmp/go")

        def is_held_back():
            incast.require_running()
            return waits(pair) > before

        wait_until(is_held_back, "the senders to be held back")
        with guest.finally_run("rm /tmp/go"):
            guest.write("/tmp/go", "")
            incast.wait()


def test_a_link_discards_and_counts_packets_above_its_mtu(network):
    """A sweep of OpenSM would restore the MTU."""
    with network.use(Layout(fabric.embedded_pair), keep=False) as pair:
        for port in 3, 4:
            pair.left.diagnose("ibportstate", f"-D 0,1 {port} mtu 3")

        Case("path_mtu", "above_a_links_loses_full_packets").run_between(pair)
        Case("path_mtu", "above_a_links_loses_a_full_packet_before_a_short_one").run_between(pair)

        leaf = re.search(r"Lid:\.+(\d+)", pair.left.diagnose("smpquery", "-D portinfo 0,1 0"))[1]
        details = "".join(pair.left.diagnose("perfquery", f"--xmtdisc {leaf} {n}") for n in (3, 4))
        assert re.search(r"PortNeighborMTUDiscards:\.+[1-9]", details)
        pair.left.diagnose("ibportstate", "-D 0 1 mtu 3")
        Case("path_mtu", "above_the_ports_is_refused").run_between(pair)


@pytest.mark.parametrize(
    "command",
    [
        "ib_write_bw",
        "ib_read_bw",
        "ib_send_bw",
        "ib_atomic_bw",
        "ib_send_lat -e",
        "ib_send_bw -c UD",
        "ib_write_bw -c UC",
    ],
)
def test_perftest_by_lid(network, command):
    with network.use(TREE) as pair:
        output = tools.perftest(*pair.ends, f"{command} -n 200").wait()
        assert f"remote address: LID {pair.right.lid:#04x}" in output
        assert "GID:" not in output


@each_case("addressing", except_for=Case("addressing", "a_switch_keeps_out_other_partitions"))
def test_addressing(network, case):
    with network.use(PARTITIONED) as pair:
        case.run_between(pair)
        assert pair.manager.errors == []


def test_forced_tasklets(network):
    with network.use(TASKLETS) as pair:
        Case("mix", "pipelined_mix").run_between(pair, seed=3, requests=300)
        assert pair.left.counters()["inline_runs"] == 0
