# SPDX-License-Identifier: GPL-2.0
"""The counters that monitoring reads: the port's standard ones, and those with rdma_rxe's names."""

import pytest

from harness import tools
from harness.waiting import wait_until

MESSAGES = 20


def port_counter(end, name):
    """The kernel gets these by sending the device a performance-management MAD."""
    return int(end.guest.read(f"{end.sysfs}/ports/1/counters/{name}"))


def test_port_counters_follow_the_traffic(pair):
    tools.perftest(*pair.ends, f"ib_write_bw -s 4096 -m 1024 -n {MESSAGES}").wait()

    assert port_counter(pair.left, "port_xmit_packets") >= 4 * MESSAGES
    assert port_counter(pair.right, "port_rcv_packets") >= 4 * MESSAGES
    for end in pair.ends:
        counters = end.counters()
        assert port_counter(end, "port_xmit_packets") == counters["sent_pkts"]
        assert port_counter(end, "port_rcv_packets") == counters["rcvd_pkts"]
        # Data is counted in words of four bytes.
        assert port_counter(end, "port_xmit_data") == counters["sent_bytes"] // 4
        assert port_counter(end, "port_rcv_data") == counters["rcvd_bytes"] // 4


def test_port_counts_going_down(pair):
    before = port_counter(pair.left, "link_downed")

    pair.left.run(f"ip link set {pair.left.netdev} down")

    wait_until(lambda: port_counter(pair.left, "link_downed") > before, "the port to go down")
    assert port_counter(pair.left, "link_downed") == before + 1


def test_only_sends_count_as_messages(pair):
    for command in "ib_send_bw", "ib_write_bw":
        tools.perftest(*pair.ends, f"{command} -s 4096 -n {MESSAGES}").wait()

    sender, receiver = (end.counters() for end in pair.ends)
    assert (sender["rdma_sends"], sender["rdma_recvs"]) == (MESSAGES, 0)
    assert (receiver["rdma_sends"], receiver["rdma_recvs"]) == (0, MESSAGES)
    assert (sender["send_err"], receiver["send_err"]) == (0, 0)


def test_refused_packets_count_as_send_errors(pair):
    pair.left.run(
        "nft 'add table inet t; add chain inet t c { type filter hook output priority 0; };"
        " add rule inet t c udp dport 4791 drop'"
    )

    exchange = tools.perftest(*pair.ends, "ib_write_bw -n 5")
    wait_until(lambda: pair.left.counters()["send_err"] > 0, "a send error")
    exchange.kill()

    assert pair.right.counters()["send_err"] == 0


@pytest.mark.parametrize("module_parameters", ["force_tasklets=1"])
def test_requests_that_share_an_ack_are_counted(pair):
    # A list leaves in one run of a tasklet, so the responder finds several requests waiting.
    tools.perftest(*pair.ends, "ib_write_bw -s 64 -n 256 --post_list 32 --cq-mod 1").wait()

    assert pair.right.counters()["ack_deferred"] > 0
    assert pair.left.counters()["ack_deferred"] == 0
