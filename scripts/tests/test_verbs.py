# SPDX-License-Identifier: GPL-2.0
"""The cases of programs/ that need only two links. Each program's first comment says its aim."""

from dataclasses import replace
from functools import partial

import pytest

from harness import tools, topology
from harness.cases import Case, each_case
from harness.shared_network import Layout
from harness.topology import Pair

# Bursts cross it whole, and its MTU admits every path MTU.
DIRECT = Layout(partial(topology.veth_pair, mtu=9000))
TASKLETS = replace(DIRECT, module_parameters="force_tasklets=1")
# A scripted peer must see single packets.
BRIDGED = Layout(topology.bridged_pair)

each_ip_version = pytest.mark.parametrize("ip_version", [4, 6], ids=["ipv4", "ipv6"])


def total(pair, counter):
    return sum(end.counters()[counter] for end in pair.ends)


@each_case("transfers", "datagrams")
@each_ip_version
def test_data(network, case, ip_version):
    with network.use(DIRECT) as pair:
        case.run_between(pair, ip_version)


@each_case("completions", "states", "protection", "limits", "rings", "streams", "checksums", "keys")
def test_semantics(network, case):
    with network.use(DIRECT) as pair:
        case.run_between(pair)


@each_case("exiting")
def test_exiting(network, case):
    with network.use(DIRECT) as pair:
        case.run_between(pair)


@pytest.mark.long
@pytest.mark.parametrize("name", ["of_protection_domains", "of_windows"])
def test_default_maxima(network, name):
    """A guest has no room or no time for so many objects of the other kinds."""
    with network.use(DIRECT) as pair:
        Case("maxima", name).run_between(pair)


@each_case("uc", "srq", "cq_resize", "memory_windows", "placement")
def test_optional_verbs(network, case):
    with network.use(DIRECT) as pair:
        case.run_between(pair)


@each_case("transfers", "protection", "uc", "srq", "memory_windows", "overlap")
def test_within_one_device(network, case):
    """Here the receiver copies straight from the sender's memory."""
    with network.use(DIRECT) as pair:
        case.run_between(Pair(pair.left, pair.left))


@each_case("ring_races")
@pytest.mark.parametrize("within_one_device", [False, True], ids=["veth", "one_device"])
def test_hostile_user(network, case, within_one_device):
    with network.use(DIRECT) as pair:
        case.run_between(Pair(pair.left, pair.left) if within_one_device else pair)


@each_case("multicast")
@each_ip_version
def test_multicast(network, case, ip_version):
    with network.use(DIRECT) as pair:
        case.run_between(pair, ip_version)


def test_tasks_run_inline_by_default(network):
    with network.use(DIRECT) as pair:
        before = total(pair, "inline_runs")
        Case("transfers", "fetch_and_add").run_between(pair)
        assert total(pair, "inline_runs") > before


@each_case("transfers", "datagrams", "completions", "states", "protection")
def test_forced_tasklets(network, case):
    with network.use(TASKLETS) as pair:
        case.run_between(pair)
        counters = f"{pair.left.sysfs}/ports/1/hw_counters"
        assert int(pair.left.guest.read(f"{counters}/inline_runs")) == 0


def test_forced_tasklets_do_the_work(network):
    with network.use(TASKLETS) as pair:
        before = total(pair, "tasklet_runs")
        Case("transfers", "fetch_and_add").run_between(pair, ip_version=6)
        assert total(pair, "tasklet_runs") > before
        assert total(pair, "inline_runs") == 0


def test_a_direct_copy_schedules_no_tasklet_at_the_peer(lone):
    trains = 4 * 20
    tools.perftest(lone, lone, "ib_write_bw -m 1024 -s 1048576 -n 20 -u 20").wait()

    # The sender's own tasklet runs at most once for each train of 256 packets.
    assert lone.counters()["tasklet_runs"] < 1.25 * trains


@each_case("window")
def test_psn_window(network, case):
    with network.use(BRIDGED) as pair:
        case.run_between(pair)


FLOOD = Case("wrong_peer", "flood_is_dropped_at_a_full_inbox")


@each_case("requester", "responder", "uc_packets", "wrong_peer", except_for=FLOOD)
def test_scripted_peer(network, case):
    with network.use(BRIDGED) as pair:
        case.run_between(pair)


def test_a_flood_is_dropped_at_a_full_inbox(network):
    with network.use(BRIDGED, keep=False) as pair:
        shaper = "tbf rate 2mbit burst 4k latency 1s"
        pair.left.run(f"tc qdisc add dev {pair.left.netdev} root {shaper}")
        FLOOD.run_between(pair)


def test_a_path_mtu_above_the_ports_is_refused(network):
    with network.use(BRIDGED) as pair:
        Case("path_mtu", "above_the_ports_is_refused").run_between(pair)


@each_case("migration")
def test_order_across_cpus(network, case):
    with network.use(BRIDGED) as pair:
        case.run_between(pair)


@each_case("packets")
@each_ip_version
def test_bad_packets(network, case, ip_version):
    with network.use(BRIDGED) as pair:
        case.run_between(pair, ip_version)


@each_case("capabilities")
def test_capabilities(network, case):
    # A netdev that has been down has lost its IPv6 address.
    with network.use(BRIDGED, keep=case.name != "port_active_event") as pair:
        case.run_between(pair)
