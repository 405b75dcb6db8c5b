# SPDX-License-Identifier: GPL-2.0
"""What `why` says of the MADs and multicast packets that switches and agents drop."""

from collections.abc import Callable
from dataclasses import dataclass

import pytest

from harness import fabric, failures, shaping
from harness.cases import Case
from harness.shared_network import Layout
from harness.waiting import wait_until

FABRIC = Layout(fabric.embedded_pair)
PARTITIONED = Layout(fabric.partitioned_pair)
SUBNET_CLASS, SA_CLASS, PERFORMANCE_CLASS = 1, 3, 4
QP1_QKEY = 0x80010000


@dataclass(frozen=True)
class Drop:
    reason: str
    words: str
    cause: Callable
    device: str = "hca0"
    layout: Layout = FABRIC
    changes_the_network: bool = False


def query(arguments):
    def run(pair):
        command = f"smpquery -C {pair.left.link} -t 100 {arguments}"
        assert pair.left.guest.run(command, check=False).status != 0

    return run


def send_a_mad(mgmt_class, pkey_index=0):
    def run(pair):
        options = {"mgmt_class": mgmt_class, "pkey_index": pkey_index, "qkey": 1, "times": 1}
        Case("rare", "mad").run_between(pair, dlid=shaping.switch_lid(pair.left), **options)

    return run


def protect(pair, port):
    pair.left.guest.run(f"ibportstate -C {pair.left.link} -D {port} mkey 7 mkeyprot 2 mkeylease 0")


def query_without_the_mkey(route, port):
    def run(pair):
        protect(pair, f"{route} {port}")
        query(f"-D nodeinfo {route}")(pair)

    return run


def sweep_without_the_mkey(pair):
    protect(pair, "0,1 0")
    pair.left.guest.run("softibctl sm sweep", check=False)


def ask_the_sa_from_another_lid(pair):
    pair.right.diagnose("ibportstate", "-D 0 1 lid 77")
    assert pair.right.guest.run(f"saquery -C {pair.right.link} -t 100 -N", check=False).status != 0


def flood_a_busy_manager(pair):
    # A switch that does not answer holds up each sweep, and meanwhile requests pile up.
    options = {"mgmt_class": SA_CLASS, "pkey_index": 0, "qkey": QP1_QKEY, "times": 2000}
    protect(pair, "0,1 0")
    sweeps = pair.left.guest.start("while true; do softibctl sm sweep; done")
    Case("rare", "mad").run_between(pair, dlid=pair.left.lid, **options)
    sweeps.kill()
    sweeps.wait(check=False)


DROPS = {
    "unknown_lid": Drop("no_path", "No path leads to LID 999", query("nodeinfo 999")),
    "unknown_group": Drop(
        "no_path",
        "the multicast LID 0xc123",
        Case("rare", "datagram_to_a_group_that_was_never_created").run_between,
    ),
    "route_by_a_missing_port": Drop(
        "no_path", "a port that is down or does not exist", query("-D nodeinfo 0,1,200")
    ),
    "route_by_port_0": Drop("bad_directed_route", "at hop 1 of 2", query("-D nodeinfo 0,1,0")),
    "smp_to_qp1": Drop("wrong_management_qp", "of class 0x01", send_a_mad(SUBNET_CLASS)),
    "qkey": Drop("wrong_qkey", "0x80010000", send_a_mad(PERFORMANCE_CLASS)),
    "pkey": Drop(
        "not_in_partition",
        "shares no partition with the P_Key",
        send_a_mad(PERFORMANCE_CLASS, pkey_index=1),
        layout=PARTITIONED,
    ),
    "mkey_of_a_switch": Drop(
        "wrong_mkey", "M_Key", query_without_the_mkey("0,1", 0), changes_the_network=True
    ),
    "mkey_of_an_hca": Drop(
        "wrong_mkey", "M_Key", query_without_the_mkey("0", 1), changes_the_network=True
    ),
    "mkey_and_the_embedded_manager": Drop(
        "wrong_mkey", "M_Key", sweep_without_the_mkey, "fabric", changes_the_network=True
    ),
    "sa_request_from_an_unknown_lid": Drop(
        "unmanaged_sender",
        "LID 77",
        ask_the_sa_from_another_lid,
        "fabric",
        changes_the_network=True,
    ),
    "full_mailbox": Drop(
        "no_room",
        "many packets are waiting",
        flood_a_busy_manager,
        changes_the_network=True,
    ),
}


@pytest.mark.parametrize("drop", DROPS.values(), ids=DROPS)
def test_a_drop_has_its_reason_and_is_no_violation_of_the_sender(network, drop):
    def violations():
        counters = pair.left.counters()
        return [counters[name] for name in ("pkey_violations", "qkey_violations")]

    def sentences():
        wanted = (drop.reason, drop.device)
        return [
            each["sentence"] for each in log.why() if (each["reason"], each["device"]) == wanted
        ]

    with network.use(drop.layout, keep=not drop.changes_the_network) as pair:
        log, before = failures.Since(pair.left.guest), violations()
        with failures.seen_by_dropwatch(pair.left.guest, drop.reason):
            drop.cause(pair)
            wait_until(sentences, f"{drop.reason} on {drop.device}")

        assert drop.words in sentences()[0]
        assert violations() == before


def test_a_trap_to_a_manager_whose_cable_was_pulled_is_a_routine_drop(network):
    def are_routine():
        return [each["routine"] for each in log.why("--all fabric")]

    with network.use(FABRIC, keep=False) as pair:
        log = failures.Since(pair.left.guest)
        pair.left.guest.run("softibctl fabric unplug hca0/1")

        wait_until(are_routine, "the trap's drop")
        assert all(are_routine())
