# SPDX-License-Identifier: GPL-2.0
"""Raises each reason that no other test is about, and compares the reference."""

import subprocess
from dataclasses import replace

import pytest
import test_check
import test_fabric_drops
import test_path_migration
import test_profiles
import test_tunnel_ends
import test_why

from harness import fabric, failures, shaping, tools, topology
from harness.cases import Case
from harness.shared_network import Layout
from harness.workspace import CHECKOUT

DIRECT = Layout(topology.veth_pair)
FEW_OBJECTS = replace(DIRECT, module_parameters="max_objects=64")
BRIDGED = Layout(topology.bridged_pair)
FABRIC = Layout(fabric.embedded_pair)
PARTITIONED = Layout(fabric.partitioned_pair)
ENFORCING = Layout(lambda driver: fabric.partitioned_pair(driver, enforcement="both"))
IMPATIENT = Layout(shaping.impatient_pair)
CGROUPS = "/sys/fs/cgroup"
FIREWALL = (
    "ip netns exec left nft 'add table inet t;"
    " add chain inet t c { type filter hook output priority 0; policy drop; }'"
)


def case(name, **options):
    return lambda pair, _: Case(*name.split(".")).run_between(pair, **options)


def kernel_case(name):
    def run(pair, workspace):
        a, guest = pair.left, pair.left.guest
        hosts = f"a={a.link} a_gid={a.gid_index()} b={a.link} b_gid={a.gid_index()}"
        guest.run(f"insmod {workspace.build_client('check')} {name} {hosts} && rmmod check")

    return run


def fill_a_cgroup(pair, _):
    guest, folder = pair.left.guest, f"{CGROUPS}/user"
    guest.run(f"mountpoint -q {CGROUPS} || mount -t cgroup2 cgroup2 {CGROUPS}")
    guest.run(f"echo +memory > {CGROUPS}/cgroup.subtree_control; mkdir {folder}")
    with guest.finally_run(f"rmdir {folder}"):
        Case("quota", "queue_past_the_limit_is_refused").run_between(pair, cgroup=folder)


def flood_a_slow_responder(pair, _):
    pair.left.run(f"tc qdisc add dev {pair.left.netdev} root tbf rate 2mbit burst 4k latency 1s")
    Case("wrong_peer", "flood_is_dropped_at_a_full_inbox").run_between(pair)


def shrink_a_cable(pair, _):
    for port in 3, 4:
        pair.left.diagnose("ibportstate", f"-D 0,1 {port} mtu 3")
    Case("path_mtu", "above_a_links_loses_full_packets").run_between(pair)


def send_to_a_switch(pair, _):
    Case("rare", "datagram").run_between(pair, dlid=shaping.switch_lid(pair.left), change="true")


def send_without_a_cable(pair, _):
    change = "softibctl fabric unplug hca0/1"
    Case("rare", "datagram").run_between(pair, dlid=pair.right.lid, change=change)


def fail_a_stream(pair, options):
    exchange = tools.perftest(*pair.ends, f"ib_write_bw -s 65536 -n 1000 {options}")
    assert "status 12" in exchange.client.wait(check=False).output
    exchange.kill()


def send_on_an_unmapped_sl(pair, _):
    fail_a_stream(pair, "-S 1")


def block_a_switch_port(pair, _):
    shaping.shape(pair.left.guest, "left/8", "rate=1gbit")
    shaping.shape(pair.left.guest, "hca1/1", "rate=10kbit")
    fail_a_stream(pair, "-u 14")
    assert shaping.port_counter(pair.left, "PortXmitDiscards", f"{shaping.switch_lid(pair.left)} 8")


def delete_a_link_in_use(pair, _):
    end = pair.left
    server = end.start(f"ibv_rc_pingpong -d {end.link} {end.gid_option('-g', 4)}")
    end.wait_for_tcp_listener(server, 18515)
    end.delete_link()
    server.kill()
    server.wait(check=False)


WAYS = {
    "kernel_error": (DIRECT, case("rare.unmapped_response")),
    "no_memory": (DIRECT, fill_a_cgroup),
    "queue_full": (DIRECT, kernel_case("full_receive_queue")),
    "invalid_value not_attached": (
        DIRECT,
        kernel_case("receive_beside_an_srq_and_detach_without_attach"),
    ),
    "too_many_sges peer_failed": (DIRECT, case("rings.receive_with_too_many_sges")),
    "flushed peer_denied_access": (
        DIRECT,
        case("completions.a_failure_has_no_opcode_and_no_length"),
    ),
    "peer_found_invalid": (DIRECT, case("protection.misaligned_atomic")),
    "injected ack_timeout retries_exceeded": (
        DIRECT,
        case("faults.endless_loss_exceeds_the_retries"),
    ),
    "bad_icrc": (DIRECT, case("faults.corrupt")),
    "slow_page_fault rnr_retries_exceeded": (
        DIRECT,
        case(
            "stalls.a_requester_without_rnr_retries_gives_up",
            region="explicit",
            by="userfaultfd",
            until="/tmp/go",
        ),
    ),
    "too_many_bad_keys": (DIRECT, case("keys.guessing_ends_an_unreliable_connection")),
    "no_members": (DIRECT, case("rare.datagram_to_all_hosts")),
    "cannot_send": (DIRECT, case("rare.datagram", dlid=0, change=FIREWALL)),
    "device_removed": (DIRECT, delete_a_link_in_use),
    "not_in_profile": (
        test_profiles.LAYOUTS["nothing"],
        case("profile.atomics", max_inline_data=0, uc=0),
    ),
    "too_many_objects": (FEW_OBJECTS, case("maxima.of_protection_domains")),
    "bad_response": (BRIDGED, case("requester.read_response_to_a_send_is_a_bad_response")),
    "packet_lost": (BRIDGED, case("requester.sequence_nak_resends_from_its_psn")),
    "stale_response": (BRIDGED, case("requester.acknowledgements_of_nothing_are_ignored")),
    "out_of_sequence": (BRIDGED, case("responder.one_sequence_nak_for_each_gap")),
    "opcode_sequence": (BRIDGED, case("responder.bad_opcode_sequences")),
    "bad_request_length": (BRIDGED, case("wrong_peer.read_beyond_the_largest_size")),
    "malformed": (BRIDGED, case("packets.truncated")),
    "cnp_ignored": (BRIDGED, case("congestion.datagram_qp_ignores_a_cnp")),
    "wrong_pkey": (BRIDGED, case("packets.wrong_pkey")),
    "no_room": (BRIDGED, flood_a_slow_responder),
    "reached_stub": (FABRIC, send_to_a_switch),
    "not_alternate_path": (
        test_path_migration.RAILS,
        case("path_migration.paths_that_differ_raise_an_error"),
    ),
    "failed_over": (
        test_path_migration.RAILS,
        case("path_migration.pulled_cable_costs_no_data", pull="softibctl fabric unplug hca1/1"),
    ),
    "too_long_for_link": (FABRIC, shrink_a_cable),
    "port_not_active": (FABRIC, send_without_a_cable),
    "partition_enforced": (ENFORCING, case("addressing.a_switch_keeps_out_other_partitions")),
    "sl_not_mapped": (IMPATIENT, send_on_an_unmapped_sl),
    "lifetime_exceeded": (IMPATIENT, block_a_switch_port),
    "no_path wrong_destination": (PARTITIONED, case("addressing.wrong_addresses_reach_nobody")),
}
CHANGE_THE_NETWORK = {
    "cannot_send",
    "device_removed",
    "failed_over",
    "no_room",
    "too_long_for_link",
    "port_not_active",
    "lifetime_exceeded",
}


@pytest.mark.parametrize("reasons", WAYS, ids=lambda names: names.replace(" ", "+"))
def test_it_is_raised(network, pool, reasons):
    layout, run = WAYS[reasons]
    with network.use(layout, keep=reasons not in CHANGE_THE_NETWORK) as pair:
        log = failures.Since(pair.left.guest)
        run(pair, pool.workspace)

        assert set(reasons.split()) <= failures.reasons_in(log.why("--all"))


@pytest.mark.parametrize(
    "reasons", ["injected ack_timeout retries_exceeded", "cannot_send"], ids=["injected", "unsent"]
)
def test_dropwatch_sees_a_packet_that_never_was_in_an_skb(network, pool, reasons):
    layout, run = WAYS[reasons]
    with (
        network.use(layout, keep=reasons not in CHANGE_THE_NETWORK) as pair,
        failures.seen_by_dropwatch(pair.left.guest, reasons.split()[0]),
    ):
        run(pair, pool.workspace)


def softibctl(*arguments):
    return subprocess.check_output([CHECKOUT / "softibctl", *arguments], text=True)


def test_every_reason_has_a_test():
    tables = [*test_why.MISTAKES.values(), *test_check.FINDINGS.values()]
    tested = {reason for reason, _ in tables} | set(" ".join(WAYS).split())
    tested |= {drop.reason for drop in test_fabric_drops.DROPS.values()}
    tested |= set(test_tunnel_ends.REFUSALS)

    assert tested == {each["name"] for each in failures.json_lines(softibctl("reasons", "--json"))}


def test_the_reference_is_current():
    page = (CHECKOUT / "Documentation/reasons.md").read_text()

    assert page.endswith(softibctl("reasons")), "paste the output of `softibctl reasons`"
