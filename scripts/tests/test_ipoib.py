# SPDX-License-Identifier: GPL-2.0
"""The stock IPoIB driver across three switches, and what needs its addresses."""

import json
from dataclasses import replace

import pytest

from harness import fabric, ipoib, tools, traffic
from harness.shared_network import Layout
from harness.waiting import wait_until

DATAGRAM = Layout(lambda driver: fabric.partitioned_pair(driver).with_ipoib())
CONNECTED = Layout(lambda driver: fabric.managed_pair(driver).with_ipoib("connected"))


def kernel_counter(end, name):
    return json.loads(end.run(f"nstat --json --ignore --zeros --noupdate {name}").output)["kernel"][
        name
    ]


def set_offload(end, send, receive):
    end.run(f"ethtool -K {end.netdev} tx {send} rx {receive}")
    features = end.run(f"ethtool -k {end.netdev}").output
    assert f"tx-checksum-ipv4: {send}" in features
    assert f"rx-checksumming: {receive}" in features


@pytest.mark.parametrize(
    ("send", "receive"), [("off", "off"), ("on", "off"), ("off", "on"), ("on", "on")]
)
def test_datagram_mode(network, send, receive):
    """With offload on just one side, the IP stack checks our sums, or we check its."""
    with network.use(DATAGRAM) as pair:
        for end in pair.ends:
            set_offload(end, send, receive)
        ipoib.carry_everything(*pair.ends)
        assert kernel_counter(pair.right, "TcpInCsumErrors") == 0


def test_honest_checksums(network):
    with network.use(DATAGRAM) as pair:
        set_offload(pair.right, "on", "on")
        before = kernel_counter(pair.right, "UdpInCsumErrors")
        pair.left.run(f"{ipoib.TRAFFIC} bad {pair.right.ipv4}")
        wait_until(
            lambda: kernel_counter(pair.right, "UdpInCsumErrors") == before + 20,
            "the bad packets to be counted",
        )


def test_child_interface(network):
    with network.use(DATAGRAM) as pair:
        children = []
        for host, end in enumerate(pair.ends, 1):
            child = replace(end, netdev=f"child{host}", ipv4=f"10.0.1.{host}", ipv6=f"fd01::{host}")
            end.run(f"ip link add {child.netdev} link {end.netdev} type ipoib pkey 0x8001")
            child.configure_netdev(mtu=2044)
            child.wait_for_ipoib()
            children.append(child)
        ipoib.carry_everything(*children)


def test_the_driver_has_a_name(network):
    with network.use(DATAGRAM) as pair:
        assert "bus-info: softib" in pair.left.run(f"ethtool -i {pair.left.netdev}").output


@pytest.mark.parametrize("command", ["ib_write_bw", "ib_read_bw", "ib_send_bw -c UD"])
def test_perftest_with_the_connection_manager(network, command):
    with network.use(DATAGRAM) as pair, traffic.measure(pair.right) as carried:
        tools.perftest(*pair.ends, f"{command} -R -s 2048 -n 200").wait()
    assert carried.sent + carried.received >= 200 * 2048


def test_rping(network):
    with network.use(DATAGRAM) as pair:
        assert tools.rping(*pair.ends, "-C 5").wait().count("ping data") == 5


def test_multicast(network):
    with network.use(DATAGRAM) as pair:
        ipoib.multicast(*pair.ends)


@pytest.mark.parametrize("offload", ["off", "on"])
def test_connected_mode(network, offload):
    with network.use(CONNECTED) as pair:
        for end in pair.ends:
            end.run(f"ethtool -K {end.netdev} rx {offload}")
        ipoib.carry_everything(*pair.ends)
        assert (
            "type RC state RTS"
            in pair.left.run(f"rdma resource show qp link {pair.left.link}").output
        )
        assert [end.counters()["retry_exceeded_err"] for end in pair.ends] == [0, 0]
