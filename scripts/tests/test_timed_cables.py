# SPDX-License-Identifier: GPL-2.0
"""What a timed cable does to packets. `make bench` measures how close it comes to its rate."""

import pytest

from harness import perftest_report, shaping, tools
from harness.cases import Case
from harness.configfs import FABRIC
from harness.shaping import Flow, flowing
from harness.topology import Pair
from harness.waiting import wait_until

SLOW = "rate=16mbit"


@pytest.fixture
def subnet(driver):
    """hca0 and hca1 are on the left, and hca2 and hca3 on the right."""
    return shaping.two_switches(driver, 2, 2)


def test_the_file_shape(guest, subnet):
    shaping.shape(guest, "left/8", "  DELAY=1.5ms  rate=12.5MBps\r")
    assert shaping.read(guest, "right/8/shape") == "rate=100mbit delay=1500us"

    for text, port, error in [
        ("rate=fast", 8, "Invalid argument"),
        ("rate=1mbit rate=2mbit", 8, "Invalid argument"),
        ("100mbit", 8, "Invalid argument"),
        ("rate=0", 8, "out of range"),
        ("delay=2s", 8, "out of range"),
        (SLOW, 7, "not connected"),
    ]:
        assert error in shaping.write(guest, f"left/{port}/shape", text, check=False).output
    assert shaping.read(guest, "left/8/shape") == "rate=100mbit delay=1500us"

    shaping.write(guest, "left/8/peer", "")
    shaping.write(guest, "left/8/peer", "right/8")
    assert [shaping.read(guest, f"{end}/8/shape") for end in ("left", "right")] == ["", ""]


def test_nothing_is_faster_than_the_cable(guest, subnet):
    shaping.shape(guest, "left/8", f"{SLOW} delay=5ms")
    ends = subnet.hca(0), subnet.hca(2)

    (bandwidth,) = perftest_report.parse(tools.perftest(*ends, "ib_write_bw -n 40").wait())
    (latency,) = perftest_report.parse(tools.perftest(*ends, "ib_read_lat -n 20").wait())

    # perftest's estimate of the clock can be off on a busy host.
    assert bandwidth["BW average[MiB/sec]"] < 1.2 * 16e6 / 8 / 2**20
    assert latency["t_min[usec]"] > 0.8 * 10_000


def test_a_message_that_takes_longer_than_the_ack_timeout_is_sent_once(guest, subnet):
    shaping.shape(guest, "hca0/1", "rate=1mbit")

    tools.perftest(subnet.hca(0), subnet.hca(2), "ib_write_bw -n 5 -t 1 -u 15").wait()

    assert subnet.hca(2).counters()["duplicate_request"] == 0


def test_a_full_buffer_holds_back_every_cable_before_it(guest, subnet):
    shaping.shape(guest, "left/8", "rate=200mbit")
    shaping.shape(guest, "hca2/1", SLOW)
    sender, bystander = subnet.hca(0), subnet.hca(1)
    left, right = (shaping.switch_lid(sender, path) for path in ("0,1", "0,1,8"))

    with flowing(Flow(sender, subnet.hca(2))):
        for port in "", f"{left} 8":
            wait_until(lambda p=port: shaping.port_counter(sender, "PortXmitWait", p), "a wait")

    assert shaping.port_counter(bystander, "PortXmitWait") == 0
    assert shaping.port_counter(sender, "PortXmitWait", f"{right} 1") == 0
    assert shaping.port_counter(sender, "PortXmitDiscards", f"{left} 8") == 0
    assert sender.counters()["completer_retry_err"] == 0


def test_a_full_receiver_loses_nothing(guest, subnet):
    """An HCA's port has no head-of-queue lifetime, so it may wait for any time."""
    shaping.shape(guest, "hca0/1", "rate=1gbit")
    sender = subnet.hca(0)
    incast = Case("lossless", "incast").start_between(
        Pair(sender, subnet.hca(2)), region="explicit", until="/tmp/go"
    )

    def is_held_back():
        incast.require_running()
        return shaping.port_counter(sender, "PortXmitWait")

    wait_until(is_held_back, "the cable to be held back")
    with guest.finally_run("rm /tmp/go"):
        guest.write("/tmp/go", "")
        incast.wait()


def test_reshaping_under_traffic_loses_nothing(guest, subnet):
    shaping.shape(guest, "left/8", SLOW)
    sender, receiver = subnet.hca(0), subnet.hca(2)

    with flowing(Flow(sender, receiver)):
        for words in "delay=20ms", "rate=1gbit", "", SLOW, "", f"{SLOW} delay=3ms":
            shaping.shape(guest, "left/8", words)

    counters = receiver.counters()
    assert (counters["out_of_seq_request"], counters["duplicate_request"]) == (0, 0)


@pytest.mark.parametrize(
    "removal",
    [
        f"echo 0 > {FABRIC}/left/8/plugged",
        f"echo > {FABRIC}/left/8/peer",
        f"echo 0 > {FABRIC}/right/enable",
        "rdma link delete hca2",
        "softibctl fabric clear",
    ],
    ids=["unplugging", "cable", "switch", "receiver", "everything"],
)
def test_a_removal_under_traffic_fails_the_sender(guest, subnet, removal):
    for port in "hca0/1", "left/8", "hca2/1":
        shaping.shape(guest, port, f"{SLOW} delay=20ms")
    exchange = tools.perftest(subnet.hca(0), subnet.hca(2), "ib_send_bw -e -n 100000")
    shaping.wait_for_bytes(subnet.hca(0), 1 << 18)

    guest.run(removal)

    if "clear" not in removal:
        assert "status 12" in exchange.client.wait(check=False).output
    else:
        assert guest.run("rdma link").output == ""
    exchange.kill()
