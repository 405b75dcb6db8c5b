# SPDX-License-Identifier: GPL-2.0
"""The ways a packet can take: to its own host, through stacked netdevs, past the firewall."""

import json
import re
from dataclasses import replace

import pytest

from harness import tools, topology
from harness.endpoint import Endpoint
from harness.topology import Pair
from harness.waiting import wait_until

ROUNDS = 5

both_ip_versions = pytest.mark.parametrize("ip_version", [4, 6], ids=["ipv4", "ipv6"])


def assert_reaches(client, server, ip_version):
    """The messages are long enough to go as aggregates."""
    output = tools.rping(client, server, f"-C {ROUNDS} -S 20000", ip_version).wait()
    assert output.count("ping data") == ROUNDS


def bytes_received(end):
    (netdev,) = json.loads(end.run(f"ip -j -s link show {end.netdev}").output)
    return netdev["stats64"]["rx"]["bytes"]


def stack_on(pair, netdev):
    """The same links, seen through a netdev on top of each end's own, in another subnet."""
    return Pair(
        replace(pair.left, netdev=netdev, ipv4="10.7.0.1", ipv6="fd07::1"),
        replace(pair.right, netdev=netdev, ipv4="10.7.0.2", ipv6="fd07::2"),
    )


def assert_traffic_crosses(stacked):
    for end in stacked.ends:
        end.wait_until_usable()
    for ip_version in 4, 6:
        before = bytes_received(stacked.right)
        assert_reaches(*stacked.ends, ip_version)
        assert bytes_received(stacked.right) - before > ROUNDS * 20000


@both_ip_versions
def test_own_address(pair, ip_version):
    assert_reaches(pair.left, pair.left, ip_version)


@both_ip_versions
def test_two_links_in_one_namespace(guest, driver, ip_version):
    pair = Pair(
        Endpoint(driver, "both", "veth0", "rxe0", "10.0.0.1", "fd00::1"),
        Endpoint(driver, "both", "veth1", "rxe1", "10.0.0.2", "fd00::2"),
    )
    topology.add_namespaces(guest, "both")
    pair.left.run("ip link add veth0 type veth peer veth1")
    # As with any two RoCE ports of one host: by default, ARP from a local address is ignored.
    pair.left.run("sysctl net.ipv4.conf.all.accept_local=1 net.ipv4.conf.all.arp_ignore=1")
    pair.configure_netdevs()
    pair.add_links()

    # Over IPv6, rdma_cm rejects a peer whose address is on another netdev of the same host.
    if ip_version == 4:
        assert_reaches(*pair.ends, ip_version)
    tools.perftest(*pair.ends, "ib_send_bw -b -n 5", ip_version).wait()

    assert all(end.counters()["rcvd_bytes"] > ROUNDS * 20000 for end in pair.ends)


def test_default_gid(pair):
    """GID 0 is the netdev's IPv6 link-local address."""
    output = tools.pingpong(*pair.ends, "ibv_rc_pingpong -n 20", gid=0).wait()

    assert output.count("GID fe80::") == 2
    assert "20 iters in" in output


def test_default_gid_without_its_address_ends_promptly(pair):
    """ib_core keeps GID 0 when the netdev has no link-local address to go with it."""
    for end in pair.ends:
        end.run(f"ip -6 address flush dev {end.netdev} scope link")

    exchange = tools.pingpong(*pair.ends, "ibv_rc_pingpong -n 20", gid=0)
    outputs = [process.wait(check=False).output for process in (exchange.server, exchange.client)]

    assert re.search("20 iters in|Failed to modify QP to RTR|retry counter exceeded", outputs[0])


def test_vlan_works_through_the_link_of_its_parent(pair):
    for end in pair.ends:
        end.run(f"ip link add vlan7 link {end.netdev} type vlan id 7")
    vlan = stack_on(pair, "vlan7")
    vlan.configure_netdevs()

    # Only a tagged frame reaches the VLAN's netdev.
    assert_traffic_crosses(vlan)


@pytest.mark.parametrize("link_on", ["macvlan", "parent"])
def test_macvlan(driver, link_on):
    pair = topology.veth_without_links(driver)
    for end in pair.ends:
        # Otherwise the parent answers ARP for the macvlan's address too.
        end.run("sysctl net.ipv4.conf.all.arp_ignore=1")
        end.run(f"ip link add macvlan0 link {end.netdev} type macvlan")
    macvlan = stack_on(pair, "macvlan0")
    macvlan.configure_netdevs()
    (macvlan if link_on == "macvlan" else pair).add_links()

    assert_traffic_crosses(macvlan)


def test_bond(driver):
    pair = topology.veth_without_links(driver)
    for end in pair.ends:
        end.run(
            f"ip link add bond7 type bond mode active-backup; ip address flush {end.netdev}\n"
            f"ip link set {end.netdev} down; ip link set {end.netdev} master bond7"
        )
    bond = stack_on(pair, "bond7")
    bond.configure_netdevs()
    bond.add_links()

    assert_traffic_crosses(bond)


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
