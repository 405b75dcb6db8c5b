# SPDX-License-Identifier: GPL-2.0
"""On RoCE, the SL is the VLAN priority."""

import re

from harness import netdevs, tools

IDENTITY = " ".join(f"{n}:{n}" for n in range(8))


def priorities(pair, command, ip_version=4):
    """The PCPs of the first packets that the veth below the VLANs carries, in both directions."""
    tcpdump = pair.left.start("tcpdump -i low0 -Z root -c 10 -e -l -n udp port 4791")
    tcpdump.wait_for_output("listening on")
    tools.perftest(*pair.ends, f"{command} -s 64 -n 20", ip_version).wait()
    return {int(pcp) for pcp in re.findall(r"vlan 7, p (\d)", tcpdump.wait().output)}


def set_map(pair, pairs):
    for end in pair.ends:
        end.run(f"ip link set top type vlan egress-qos-map {pairs}")


def test_the_sl_is_the_vlan_priority(driver):
    (pair,) = netdevs.build(driver, "vlan").pairs
    assert priorities(pair, "ib_send_lat -S 3") == {0}

    set_map(pair, IDENTITY)
    assert priorities(pair, "ib_send_lat -S 3") == {3}
    assert priorities(pair, "ib_send_lat -c UD -S 13", ip_version=6) == {5}

    set_map(pair, "0:2 3:0 9:3")
    assert priorities(pair, "ib_send_lat -S 3") == {3}
    assert priorities(pair, "ib_send_lat -S 0") == {0}


def test_a_vlan_further_down_gets_the_sl_as_the_priority(driver):
    pair = netdevs.build(driver, "macvlan_on_vlan").pairs[0]
    for end in pair.ends:
        end.run(f"ip link set vlan7 type vlan egress-qos-map {IDENTITY}")

    assert priorities(pair, "ib_send_lat -S 6") == {6}
