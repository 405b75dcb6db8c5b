# SPDX-License-Identifier: GPL-2.0
"""A NIC that gives every segment of a GSO buffer the same IPv4 identification needs no setting."""

import json

import pytest

from harness import netdevs, tools
from harness.cases import Case

EVERY_SERVICE = Case("reach", "every_service")


def repeat_ids(pair):
    """Mocks such a NIC at both ends, since the first identification of each buffer is zero."""
    for end in pair.ends:
        end.run(f"ethtool -K {end.netdev} tx-udp-segmentation off")
        end.run(
            "nft 'add table ip t; add chain ip t c { type filter hook prerouting priority -400; };"
            " add rule ip t c udp dport 4791 ip id set 0'"
        )


def offload_finding(end):
    findings = json.loads(end.run("softibctl doctor --json", check=False).output)
    (finding,) = (
        each
        for each in findings
        if each.get("port") == f"{end.link}/1" and each["check"] == "offload"
    )
    return finding


@pytest.mark.parametrize("stack", ["bridge_on_vxlan", "gretap", "ipip"])
def test_packets_go_singly_into_a_tunnel(driver, stack):
    (pair,) = netdevs.build(driver, stack).pairs
    repeat_ids(pair)

    EVERY_SERVICE.run_between(pair)

    for end in pair.ends:
        counters = end.counters()
        assert counters["icrc_errors"] == 0
        assert counters["gso_bypassed_pkts"] >= 60
    finding = offload_finding(pair.left)
    assert (finding["level"], "tunnel" in finding["text"]) == ("ok", True)


def test_ipv6_has_no_identification_and_keeps_gso_in_a_tunnel(driver):
    (pair,) = netdevs.build(driver, "gretap").pairs

    EVERY_SERVICE.run_between(pair, ip_version=6)

    assert pair.left.counters()["gso_bypassed_pkts"] == 0


def test_every_service_works_behind_such_a_nic(pair):
    repeat_ids(pair)

    EVERY_SERVICE.run_between(pair)
    Case("mix", "pipelined_mix").run_between(pair, seed=4, requests=200)

    assert pair.right.counters()["icrc_errors"] > 0


@pytest.mark.parametrize("tool", ["ib_write_bw", "ib_read_bw"])
def test_a_long_transfer_seldom_tries_gso_again_and_doctor_says_why(pair, tool):
    sender, receiver = pair.ends if tool == "ib_write_bw" else pair.ends[::-1]
    for end in pair.ends:
        netdevs.receive_on_one_cpu(end)
    assert offload_finding(sender)["level"] == "ok"
    repeat_ids(pair)

    tools.perftest(*pair.ends, f"{tool} -s 65536 -n 200 -u 18").wait()

    counters = receiver.counters()
    assert 0 < counters["icrc_errors"] < counters["rcvd_pkts"] / 5
    finding = offload_finding(sender)
    assert (finding["level"], "singly" in finding["text"]) == ("warning", True)
