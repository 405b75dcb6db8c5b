# SPDX-License-Identifier: GPL-2.0
"""The ways a packet can take: to its own host, past the firewall."""

import json
import re
from dataclasses import replace

import pytest

from harness import tools, topology
from harness.cases import Case
from harness.endpoint import Endpoint
from harness.topology import Pair
from harness.waiting import wait_until

ROUNDS = 5
CUT = Case("reach", "nothing_crosses_after_the_change")

both_ip_versions = pytest.mark.parametrize("ip_version", [4, 6], ids=["ipv4", "ipv6"])


def assert_reaches(client, server, ip_version):
    """The messages are long enough to go as aggregates."""
    output = tools.rping(client, server, f"-C {ROUNDS} -S 20000", ip_version).wait()
    assert output.count("ping data") == ROUNDS


def two_links(driver):
    """On the two ends of a veth, in one namespace."""
    pair = Pair(
        Endpoint(driver, "both", "veth0", "rxe0", "10.0.0.1", "fd00::1"),
        Endpoint(driver, "both", "veth1", "rxe1", "10.0.0.2", "fd00::2"),
    )
    topology.add_namespaces(driver.guest, "both")
    pair.left.run("ip link add veth0 type veth peer veth1")
    # As with any two RoCE ports of one host: by default, ARP from a local address is ignored.
    pair.left.run("sysctl net.ipv4.conf.all.accept_local=1 net.ipv4.conf.all.arp_ignore=1")
    pair.configure_netdevs()
    pair.add_links()
    return pair


def bytes_received(end):
    (netdev,) = json.loads(end.run(f"ip -j -s link show {end.netdev}").output)
    return netdev["stats64"]["rx"]["bytes"]


@both_ip_versions
def test_own_address(pair, ip_version):
    assert_reaches(pair.left, pair.left, ip_version)


@both_ip_versions
def test_two_links_in_one_namespace(driver, ip_version):
    pair = two_links(driver)

    # Over IPv6, rdma_cm rejects a peer whose address is on another netdev of the same host.
    if ip_version == 4:
        assert_reaches(*pair.ends, ip_version)
    tools.perftest(*pair.ends, "ib_send_bw -b -n 5", ip_version).wait()

    assert all(end.counters()["rcvd_bytes"] > ROUNDS * 20000 for end in pair.ends)
    assert bytes_received(pair.right) < 20000


@both_ip_versions
@pytest.mark.parametrize(
    "change",
    ["ip -n both link set veth0 down", "ip -n both link set veth1 down"],
    ids=["near", "far"],
)
def test_nothing_is_delivered_locally_between_ports_that_are_down(driver, change, ip_version):
    pair = two_links(driver)

    CUT.run_between(pair, ip_version, change=change)


def test_nothing_is_delivered_within_a_port_that_has_no_carrier(lone):
    CUT.run_between(Pair(lone, lone), change="ip -n nowhere link set veth1 down")


def test_a_port_that_is_down_does_not_borrow_another_netdev(pair):
    """ping would, and so a test of failover would pass without failing over."""
    spare = Pair(
        replace(pair.left, netdev="spare0", ipv4="10.0.0.11", ipv6="fd00::11"),
        replace(pair.right, netdev="spare1", ipv4="10.0.0.12", ipv6="fd00::12"),
    )
    pair.left.guest.run(topology.veth_command(*spare.ends))
    spare.configure_netdevs()

    CUT.run_between(pair, change="ip -n left link set veth0 down")


@both_ip_versions
def test_two_links_use_the_wire_where_the_stack_would(driver, ip_version):
    pair = two_links(driver)
    for number, end in enumerate(pair.ends, 7):
        end.run(
            f"ip link add vrf{number} up type vrf table {number}\n"
            f"ip address flush {end.netdev}; ip link set {end.netdev} master vrf{number}"
        )
    pair.configure_netdevs()
    for end in pair.ends:
        end.wait_until_usable()

    Case("reach", "every_service").run_between(pair, ip_version)

    assert bytes_received(pair.right) > pair.right.counters()["rcvd_bytes"] > 3 * 20000


def test_default_gid(pair):
    """GID 0 is the netdev's IPv6 link-local address."""
    output = tools.pingpong(*pair.ends, "ibv_rc_pingpong -n 20", gid=0).wait()

    assert output.count("GID fe80::") == 2
    assert "20 iters in" in output


def test_default_gid_without_its_address_ends_promptly(pair):
    """ib_core keeps GID 0 without a link-local address, but cannot resolve the peer's."""
    for end in pair.ends:
        end.run(f"ip -6 address flush dev {end.netdev} scope link")

    exchange = tools.pingpong(*pair.ends, "ibv_rc_pingpong -n 20", gid=0)
    server, client = (each.wait(check=False) for each in (exchange.server, exchange.client))

    assert "Failed to modify QP to RTR" in server.output
    assert (server.status, client.status) == (1, 1)


@both_ip_versions
@pytest.mark.parametrize("hook", ["output", "input"])
def test_firewall_is_honoured(pair, hook, ip_version):
    guarded = pair.left if hook == "output" else pair.right
    guarded.run(
        f"nft 'add table inet t; add chain inet t c {{ type filter hook {hook} priority 1000; }};"
        " add rule inet t c udp dport 4791 counter drop'"
    )

    def dropped():
        return int(re.search(r"packets (\d+)", guarded.run("nft list ruleset").output)[1])

    exchange = tools.perftest(*pair.ends, "ib_write_bw -n 5", ip_version)
    wait_until(lambda: dropped() >= 5, "the firewall to drop packets")
    exchange.kill()
    assert pair.right.counters()["rcvd_pkts"] == 0

    guarded.run("nft flush ruleset")
    assert_reaches(*pair.ends, ip_version)


@both_ip_versions
@pytest.mark.parametrize("first", ["firewall", "link"])
def test_conntrack_confirms_each_flow(driver, first, ip_version):
    pair = topology.veth_without_links(driver)
    ruleset = (
        "nft 'add table inet t; add chain inet t nat { type nat hook prerouting priority -100; };"
        " add rule inet t nat udp dport 4791 counter;"
        " add chain inet t in { type filter hook input priority 0; };"
        " add rule inet t in ct state established accept'"
    )
    steps = [lambda: pair.right.run(ruleset), pair.add_links]
    for step in steps if first == "firewall" else steps[::-1]:
        step()

    Case("reach", "every_service").run_between(pair, ip_version)

    # The NAT chain sees the packets of flows that are not confirmed, and each service has one flow.
    assert re.search(r"packets (\d+)", pair.right.run("nft list ruleset").output)[1] == "3"
    counters = pair.right.counters()
    assert counters["rcvd_pkts"] == pair.left.counters()["sent_pkts"]
    assert counters["icrc_errors"] == counters["malformed_pkts"] == 0
