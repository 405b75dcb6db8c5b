# SPDX-License-Identifier: GPL-2.0
"""Both ends of a tunnel in one guest: its files, its link, and the packets that it refuses."""

import re
import struct
from collections import Counter
from functools import partial

import pytest

from harness import failures, shaping, tools, topology
from harness.cases import Case
from harness.configfs import FABRIC
from harness.fabric import Fabric
from harness.shaping import TOKEN, TUNNEL_PORT
from harness.waiting import wait_until

MIX = Case("mix", "mix_behind_queues")
TO_NOBODY = f"to=127.0.0.1:9 port={TUNNEL_PORT} token={TOKEN}"
# How many datagrams are sent that a tunnel refuses for each reason.
REFUSALS = {"malformed": 5, "foreign_to_tunnel": 3}


@pytest.fixture
def tunnelled(driver):
    return shaping.tunnelled_pair(driver)


def is_listening(guest):
    return f":{TUNNEL_PORT} " in guest.run("ss -uln").output


def link_state(hca):
    return re.search(r"^LinkState:\.+Active", hca.diagnose("smpquery", "-D portinfo 0,1 8"), re.M)


def wait_for_link(pair, is_active):
    for hca in pair.ends:
        wait_until(lambda h=hca: bool(link_state(h)) == is_active, f"the link at {hca.link}")


def status_datagram(token):
    header = struct.pack(">4sB3xIII32s", b"sib\x01", 1, 77, 0, 0, token.encode())
    return header + bytes(64)


def send(guest, netns, source, datagrams, times=1):
    script = (
        "import socket; s = socket.socket(type=socket.SOCK_DGRAM)\n"
        f"s.bind(({source!r}, 0))\n"
        f"for each in {[each.hex() for each in datagrams]!r} * {times}:\n"
        f"    s.sendto(bytes.fromhex(each), ('10.1.0.1', {TUNNEL_PORT}))"
    )
    guest.run(["python3", "-c", script], netns=netns)


def test_the_file_tunnel(guest, driver):
    shaping.two_switches(driver, 1, 1)
    assert not is_listening(guest)

    for port, text, error in [
        (7, "to=127.0.0.1:9", "Invalid argument"),
        (7, "to=127.0.0.1:9 token=short", "Invalid argument"),
        (7, f"to=127.0.0.1 token={TOKEN}", "Invalid argument"),
        (7, f"to=0.0.0.0:9 token={TOKEN}", "Invalid argument"),
        (7, f"{TO_NOBODY} colour=red", "Invalid argument"),
        (8, TO_NOBODY, "busy"),
    ]:
        assert error in shaping.write(guest, f"left/{port}/tunnel", text, check=False).output
    assert not is_listening(guest)

    shaping.write(guest, "left/7/tunnel", TO_NOBODY)
    assert "in use" in shaping.write(guest, "left/6/tunnel", TO_NOBODY, check=False).output
    assert "busy" in shaping.write(guest, "right/7/peer", "left/7", check=False).output
    shaping.write(guest, "left/6/tunnel", f"{TO_NOBODY}-2")
    assert shaping.read(guest, "left/7/tunnel") == f"to=127.0.0.1:9 port={TUNNEL_PORT}"
    assert shaping.tunnel_status(guest, "left/7")["state"] == "down"

    shaping.write(guest, "left/7/tunnel", "")
    assert (is_listening(guest), shaping.tunnel_status(guest, "left/7")) == (True, {})
    guest.run(f"rmdir {FABRIC}/left/6")
    assert not is_listening(guest)


def test_a_first_tunnel_changes_only_default_guids(guest, driver):
    def guids(hca):
        shown = guest.read(f"{hca.sysfs}/node_guid"), guest.read(f"{hca.sysfs}/sys_image_guid")
        return {int(each.replace(":", ""), 16) for each in shown} | {hca.guid - 1}

    topology.add_namespaces(guest, "left", "right")
    subnet = Fabric(driver)
    first, second = subnet.add_link(0), subnet.add_link(1)
    first, second = first.with_ipoib("left", 1), second.with_ipoib("right", 2)
    first.wait_for_ipoib()
    shaping.write(guest, "mine/guid", "0x1234")
    (plain,) = guids(first)

    shaping.write(guest, "default/9/tunnel", f"{TO_NOBODY} salt=5")

    wait_until(lambda: plain not in guids(first), "the new GUID")
    (salted,) = guids(first)
    assert int(shaping.read(guest, "mine/guid"), 16) == 0x1234
    first.run(f"ping -c 1 -w 100 {second.ipv4}")
    first.delete_link()
    assert guids(subnet.add_link(0)) == {salted}
    shaping.write(guest, "default/9/tunnel", "")
    first.delete_link()
    assert guids(subnet.add_link(0)) == {plain}


def test_opensm_keeps_its_guid(guest, driver):
    subnet = Fabric(driver)
    subnet.add_link(0)
    subnet.manage()

    assert "busy" in shaping.write(guest, "default/9/tunnel", TO_NOBODY, check=False).output
    assert not is_listening(guest)


def test_the_link_follows_the_far_end(guest, tunnelled):
    chain = "add chain inet t c { type filter hook input priority 0; policy drop; }"
    silence = f"nft 'add table inet t; {chain}'"
    changes = [
        (f"echo 0 > {FABRIC}/right/8/plugged", f"echo 1 > {FABRIC}/right/8/plugged"),
        (f"ip netns exec near {silence}", "ip netns exec near nft flush ruleset"),
    ]
    for breakage, repair in changes:
        guest.run(breakage)
        wait_for_link(tunnelled, False)
        guest.run(repair)
        wait_for_link(tunnelled, True)

    shaping.write(guest, "right/8/rate", "1xDDR")
    query = partial(tunnelled.left.diagnose, "smpquery", "-D portinfo 0,1 8")
    wait_until(lambda: re.search(r"LinkSpeedActive:\.+5.0 Gbps", query()), "the slower rate")
    wait_for_link(tunnelled, True)
    shaping.wait_for_one_subnet(tunnelled.fabric)
    MIX.run_between(tunnelled, seed=1, requests=50)


def test_malformed_and_foreign_packets_are_counted_and_dropped(guest, tunnelled):
    guest.run("ip -netns far address add 10.1.0.77/24 dev far")
    good = status_datagram(TOKEN)

    def drops():
        # The log lasts as long as the module is loaded.
        return Counter({each["reason"]: each["count"] for each in failures.why(guest, "fabric")})

    def counts():
        status = shaping.tunnel_status(guest, "left/8")
        return [int(status[name]) for name in ("malformed_pkts", "foreign_pkts")]

    before = drops()
    with failures.seen_by_dropwatch(guest, "foreign_to_tunnel"):
        send(guest, "far", "10.1.0.2", [b"", b"hello", good[:-1], good + b"\0", bytes(9000)])
        send(guest, "far", "10.1.0.2", [status_datagram("another-token")])
        send(guest, "far", "10.1.0.77", [good, good])
        wait_until(lambda: counts() == [*REFUSALS.values()], "the packets to be counted")

    grown = drops() - before
    assert {reason: grown[reason] for reason in REFUSALS} == REFUSALS
    left = shaping.switch_lid(tunnelled.left)
    assert shaping.port_counter(tunnelled.left, "LinkDownedCounter", f"{left} 8") == 0


def test_a_peer_that_ignores_its_credits_loses_packets(guest, tunnelled):
    overhear = (
        "import socket; s = socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_UDP)\n"
        "while len(packet := s.recv(9000)) < 2000: pass\n"
        "print(packet[28:].hex())"
    )
    log, left = failures.Since(guest), shaping.switch_lid(tunnelled.left)
    with shaping.flowing(shaping.Flow(tunnelled.right, tunnelled.left)):
        datagram = bytes.fromhex(guest.run(["python3", "-c", overhear], netns="near").output)
    shaping.shape(guest, "hca0/1", "rate=10kbit")

    with failures.seen_by_dropwatch(guest, "no_room"):
        send(guest, "far", "10.1.0.2", [datagram], times=500)
        wait_until(lambda: "no_room" in failures.reasons_in(log.why("fabric")), "a drop")

    shaping.shape(guest, "hca0/1", "")
    assert shaping.port_counter(tunnelled.left, "PortRcvErrors", f"{left} 8") > 0


def test_why_tells_of_a_peer_that_has_no_route(guest, tunnelled):
    log = failures.Since(guest)
    guest.run("ip -netns near route add unreachable 10.1.0.2")

    def sentences():
        return [each["sentence"] for each in log.why("fabric")]

    wait_until(lambda: "A tunnel cannot send to its peer." in sentences(), "the failure")


def test_rc_recovers_from_a_lossy_network(guest, tunnelled):
    guest.run("tc -netns near qdisc add dev near root netem loss 2%")

    MIX.run_between(tunnelled, seed=1, requests=200)

    # Much of what the left end sends is responses, whose loss makes the right end retry.
    assert sum(end.counters()["completer_retry_err"] for end in tunnelled.ends) > 0


def test_removing_the_tunnel_under_traffic_fails_the_sender(guest, tunnelled):
    exchange = tools.perftest(*tunnelled.ends, "ib_send_bw -e -n 1000000")
    shaping.wait_for_bytes(tunnelled.left, 1 << 20)

    guest.run(f"ip netns delete far; echo > {FABRIC}/right/8/tunnel")

    assert "status 12" in exchange.client.wait(check=False).output
    exchange.kill()
