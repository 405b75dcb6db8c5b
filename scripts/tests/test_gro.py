# SPDX-License-Identifier: GPL-2.0
"""On a link like an ordinary NIC's, GRO gathers packets, and each still has the right ICRC."""

import re

import pytest

from harness import bottleneck, tools
from harness.cases import Case

MIX = Case("mix", "pipelined_mix")

each_ip_version = pytest.mark.parametrize("ip_version", [4, 6], ids=["ipv4", "ipv6"])


def count_buffers(end):
    """The firewall counts a GRO buffer as one packet."""
    end.run(
        "nft 'add table inet t; add chain inet t c { type filter hook input priority 0; };"
        " add rule inet t c udp dport 4791 counter'"
    )


def packets_a_buffer(end):
    rule = end.run("nft list chain inet t c").output
    return end.counters()["rcvd_pkts"] / int(re.search(r"packets (\d+)", rule)[1])


def assert_all_intact(pair):
    for counters in (end.counters() for end in pair.ends):
        assert (counters["icrc_errors"], counters["malformed_pkts"]) == (0, 0)


@pytest.mark.parametrize("tool", ["ib_write_bw --write_with_imm", "ib_send_bw", "ib_read_bw"])
@each_ip_version
def test_large_messages_are_gathered_in_order(pair, tool, ip_version):
    pair.carry_single_packets()
    receiver, sender = pair.ends if tool == "ib_read_bw" else pair.ends[::-1]
    count_buffers(receiver)

    tools.perftest(*pair.ends, f"{tool} -s 65536 -n 200 -u 18", ip_version).wait()

    assert packets_a_buffer(receiver) > 1
    # A packet that GRO let through at once would overtake those that it holds, and cause a retry
    # without a loss. The veth's ring of 256 packets loses some whenever its CPU stalls.
    lost = sender.counters()["sent_pkts"] - receiver.counters()["rcvd_pkts"]
    assert pair.left.counters()["completer_retry_err"] <= lost
    assert_all_intact(pair)


@pytest.mark.parametrize(
    ("setting", "mtu"), [("rx-gro-list on", 1500), ("sg off", 9000), ("tx off", 1500)]
)
def test_data_is_exact_however_a_buffer_is_put_together(pair, setting):
    """Without scatter-gather or checksum offload, the stack copies each segment."""
    pair.carry_single_packets()
    for end in pair.ends:
        end.run(f"ethtool -K {end.netdev} {setting}")
    count_buffers(pair.right)

    MIX.run_between(pair, seed=5, requests=300)

    assert packets_a_buffer(pair.right) > 1
    assert_all_intact(pair)


@each_ip_version
def test_mix_with_loss_duplication_and_reordering(bridged, ip_version):
    bridged.carry_single_packets()
    for end in bridged.ends:
        bridged.run_in_middle(f"ethtool -K to-{end.netns} tso off")
    count_buffers(bridged.right)
    bridged.left.run(f"ping -c 1 {bridged.right.address(ip_version)}")
    bridged.impair("loss 1% duplicate 1% delay 200us reorder 1%")

    MIX.run_between(bridged, ip_version, seed=6, requests=500)

    assert packets_a_buffer(bridged.right) > 1
    assert bridged.left.counters()["completer_retry_err"] > 0
    assert_all_intact(bridged)


def test_packets_from_another_guest_are_gathered(cabled):
    count_buffers(cabled.right)

    output = tools.rping(*cabled.ends, "-C 20 -S 60001").wait()

    assert output.count("ping data") == 20
    assert packets_a_buffer(cabled.right) > 1
    assert_all_intact(cabled)


def test_a_router_with_a_link_of_its_own_keeps_each_identification(driver):
    """Its socket makes GRO gather the packets that it forwards too, and GSO splits them again."""
    pair = bottleneck.routed_pair(driver, 1000, "pfifo limit 10000")
    pair.carry_single_packets()
    for command in (
        "ethtool -K to-left gro on",
        "ethtool -K to-right tx-udp-segmentation off",
        "rdma link add rxe2 type rxe netdev to-left",
    ):
        driver.guest.run(command, bottleneck.ROUTER)

    MIX.run_between(pair, seed=7, requests=300)

    assert_all_intact(pair)
