# SPDX-License-Identifier: GPL-2.0
"""Nothing is lost, repeated or reordered between a queue pair and the wire, whatever the qdisc."""

import json
import re

import pytest

from harness import netdevs, tools
from harness.cases import Case
from harness.waiting import wait_until

STREAM = Case("egress", "all_arrives_once_and_in_order")

UNDER_HTB = (
    "root handle 1: htb default 1\n"
    "class add dev {0} parent 1: classid 1:1 htb rate 3mbit quantum 1500\n"
    "qdisc add dev {0} parent 1:1 "
)
QDISCS = {
    "tbf": "root tbf rate 3mbit burst 16k limit 100k",
    # It splits a GSO buffer, drops what does not fit, and reports success.
    "short_tbf": "root tbf rate 3mbit burst 4k limit 6k",
    # These drop packets that they have accepted, for their delay or for a later one.
    "fq_codel": UNDER_HTB + "fq_codel",
    "cake": "root cake bandwidth 3mbit",
    "sfq": UNDER_HTB + "sfq limit 16",
    "head_drop": UNDER_HTB + "pfifo_head_drop limit 16",
    "fq": "root fq maxrate 3mbit flow_limit 10",
    # It takes packets from their socket, which then never learns when they leave.
    "netem": "root netem rate 3mbit limit 4",
}

each_service = pytest.mark.parametrize("service", ["rc", "uc", "ud"])
unreliable = pytest.mark.parametrize("service", ["uc", "ud"])
both_ip_versions = pytest.mark.parametrize("ip_version", [4, 6], ids=["ipv4", "ipv6"])


def shape(end, qdisc):
    end.guest.write("/tmp/tc.batch", f"qdisc add dev {{0}} {qdisc}\n".format(end.netdev))
    end.run("tc -batch /tmp/tc.batch")


def qdiscs(end):
    return json.loads(end.run(f"tc -json -statistics qdisc show dev {end.netdev}").output)


def assert_sent_once(pair):
    sender, receiver = (end.counters() for end in pair.ends)
    assert sender["sent_pkts"] == receiver["rcvd_pkts"]
    assert sender["send_err"] == sender["completer_retry_err"] == 0
    assert receiver["out_of_seq_request"] == receiver["duplicate_request"] == 0


def stream_behind(pair, ip_version=4, qps=2, **options):
    STREAM.run_between(pair, ip_version, kib=256, qps=qps, **options)
    assert_sent_once(pair)
    assert pair.left.counters()["send_deferred"] > 0


@pytest.fixture
def nics(pair):
    netdevs.receive_on_one_cpu(pair.right)
    return pair


@pytest.mark.parametrize("qdisc", QDISCS)
def test_unreliable_packets_wait_for_the_link(nics, qdisc):
    shape(nics.left, QDISCS[qdisc])

    for service, ip_version in ("uc", 4), ("ud", 6):
        stream_behind(nics, ip_version, service=service)


@pytest.mark.parametrize("qdisc", ["tbf", "fq_codel", "netem"])
def test_reliable_packets_wait_for_the_link(nics, qdisc):
    shape(nics.left, QDISCS[qdisc])

    stream_behind(nics, service="rc")


def test_a_long_train_that_the_qdisc_refuses_leaves_in_pieces(nics):
    """Such a train is sent outside the QP's lock, and is longer than the whole qdisc."""
    shape(nics.left, UNDER_HTB.replace("3mbit", "100gbit") + "bfifo limit 8000")

    tools.perftest(*nics.ends, "ib_write_bw -s 65536 -n 200").wait()

    assert qdiscs(nics.left)[-1]["drops"] > 0
    assert_sent_once(nics)


def test_a_long_train_that_the_firewall_drops_is_counted_and_resent(nics):
    chain = "add chain inet t c { type filter hook output priority 0; }"
    rule = "add rule inet t c udp dport 4791 meta length > 20000 drop"
    nics.left.run(["nft", f"add table inet t; {chain}; {rule}"])

    tools.perftest(*nics.ends, "ib_write_bw -s 65536 -n 200").wait()

    sender, receiver = (end.counters() for end in nics.ends)
    assert sender["send_err"] > 8
    assert sender["sent_pkts"] == receiver["rcvd_pkts"]


def test_a_sender_that_has_waited_does_not_overtake_itself_on_a_veth(pair):
    """Each CPU has its own backlog, and the program posts on one while ACKs come on the other."""
    pair.left.run(f"ethtool -K {pair.left.netdev} tx-udp-segmentation off")

    tools.perftest(pair.left, pair.right, "ib_write_bw -s 65536 -n 400").wait()

    assert pair.left.counters()["send_deferred"] > 0
    assert pair.right.counters()["send_seq_err"] == 0


@pytest.mark.parametrize("stack", ["bridge", "vxlan"])
def test_many_senders_wait_for_a_qdisc_that_reports_no_drop(driver, stack):
    network = netdevs.build(driver, stack)
    netdevs.receive_on_one_cpu(network.lower.right)
    shape(network.lower.left, "root tbf rate 3mbit burst 4k limit 16k")

    for service in "uc", "ud", "rc":
        stream_behind(network.pairs[0], qps=16, service=service)
    assert qdiscs(network.lower.left)[0]["drops"] == 0


@unreliable
def test_no_packet_goes_twice_through_ipsec(nics, service):
    """IPsec splits a GSO buffer above the qdisc, and reports a drop after part of it has left."""
    flow = f"src {nics.left.ipv4} dst {nics.right.ipv4}"
    for end in nics.ends:
        end.run(f"ip xfrm state add {flow} proto esp spi 7 mode transport {netdevs.CIPHER}")
    nics.left.run(f"ip xfrm policy add {flow} proto udp dir out tmpl proto esp mode transport")
    # The link must be slower than the cipher, also on the debug kernel.
    shape(nics.left, "root netem rate 500kbit limit 4")

    stream_behind(nics, service=service)

    assert qdiscs(nics.left)[0]["drops"] > 0
    encrypted = re.search(r"(\d+)\(packets\)\n\s+add", nics.right.run("ip -s xfrm state").output)
    assert int(encrypted[1]) == nics.right.counters()["rcvd_pkts"]


@both_ip_versions
def test_a_refused_multicast_is_looped_back_once(nics, ip_version):
    shape(nics.left, "root netem rate 1mbit limit 4")

    Case("egress", "each_member_of_a_group_gets_one_copy").run_between(nics, ip_version)

    assert qdiscs(nics.left)[0]["drops"] > 0


@each_service
def test_a_queue_pair_keeps_to_one_transmit_queue(driver, service):
    pair = netdevs.multiqueue_pair(driver)
    # Whatever took both queues would be reordered.
    shape(
        pair.left,
        "root handle 1: mq\n"
        "qdisc add dev {0} parent 1:1 handle 11: netem delay 1ms\n"
        "qdisc add dev {0} parent 1:2 handle 12: netem delay 20ms",
    )

    STREAM.run_between(pair, service=service, kib=512, qps=1)

    assert_sent_once(pair)
    packets = sorted(each["packets"] for each in qdiscs(pair.left) if each["kind"] == "netem")
    # Neighbour discovery may take either queue.
    assert packets[0] < 32
    assert packets[1] >= 512


@pytest.mark.parametrize(
    "qdisc", ["root tbf rate 4mbit burst 20k limit 40k", QDISCS["netem"]], ids=["tbf", "netem"]
)
def test_queue_pairs_take_turns(nics, qdisc):
    shape(nics.left, qdisc)

    Case("egress", "the_slowest_gets_half_of_the_mean").run_between(nics)

    assert nics.left.counters()["completer_retry_err"] == 0


def test_waiting_uses_no_retry(nics):
    shape(nics.left, "root tbf rate 400kbit burst 2k limit 40k")

    Case("egress", "waiting_uses_no_retry").run_between(nics)


def test_queue_pairs_that_leave_the_queue_hold_up_nobody(nics):
    shape(nics.left, "root tbf rate 200kbit burst 2k limit 40k")

    Case("egress", "those_that_leave_hold_up_nobody").run_between(nics)


def test_a_dead_neighbour_holds_up_nobody(nics):
    nics.right.run("ip address add 10.0.0.3/24 dev veth1")
    change = "ip -n right address delete 10.0.0.3/24 dev veth1; ip -n left neighbour flush 10.0.0.3"

    Case("egress", "a_dead_neighbour_holds_up_nobody").run_between(
        nics, dead="::ffff:10.0.0.3", change=change
    )


@pytest.mark.parametrize(
    "qdisc", ["pfifo limit 0", "tbf rate 8bit burst 2k limit 10k"], ids=["refusing", "stuck"]
)
def test_a_link_that_passes_nothing_fails_instead_of_hanging(pair, qdisc):
    # The bucket starts full.
    change = (
        f"tc -n left qdisc add dev veth0 root {qdisc};"
        " ip netns exec left ping -q -c 2 -i 0.01 -W 0.1 -s 1400 10.0.0.2; true"
    )

    Case("reach", "nothing_crosses_after_the_change").run_between(pair, change=change)

    assert pair.left.counters()["send_err"] > 0


def test_the_module_unloads_while_a_qdisc_holds_its_packets(driver, pair):
    exchange = tools.perftest(*pair.ends, "ib_write_bw -D 3600")
    wait_until(lambda: pair.right.counters()["rcvd_pkts"] > 100, "traffic")
    shape(pair.left, "root tbf rate 8kbit burst 2k limit 100k")
    wait_until(lambda: qdiscs(pair.left)[0]["qlen"] > 0, "packets in the qdisc")
    pair.left.run("tc qdisc change dev veth0 root tbf rate 8bit burst 2k limit 100k")
    exchange.kill()

    driver.unload()

    assert qdiscs(pair.left)[0]["qlen"] > 0
    pair.left.run("tc qdisc delete dev veth0 root")
