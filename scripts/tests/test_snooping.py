# SPDX-License-Identifier: GPL-2.0
"""Multicast through a bridge that forwards a group only to the ports that have joined it."""

import pytest

from harness import topology
from harness.cases import each_case
from harness.endpoint import Endpoint
from harness.waiting import wait_until

GROUP = "239.7.7.7"
MESSAGES = 5


@pytest.fixture
def snooped(bridged):
    # A bridge trusts its table only once its querier has waited for answers. An interval of zero
    # leaves no time in which it would not.
    bridged.run_in_middle(
        "ip link set bridge0 type bridge mcast_query_response_interval 0;"
        "ip link set bridge0 type bridge mcast_querier 1;"
        "bridge link set dev to-right mcast_flood off"
    )
    return bridged


@each_case("snooping")
@pytest.mark.parametrize("ip_version", [4, 6], ids=["ipv4", "ipv6"])
def test_snooping(snooped, case, ip_version):
    case.run_between(snooped, ip_version)


def add_third_end(snooped):
    end = Endpoint(snooped.left.driver, "third", "veth2", "rxe2", "10.0.0.3", "fd00::3")
    topology.add_namespaces(end.guest, end.netns)
    snooped.run_in_middle(
        "ip link add to-third up master bridge0 type veth peer veth2 netns third;"
        "bridge link set dev to-third mcast_flood off"
    )
    end.configure_netdev()
    end.add_link()
    end.wait_until_usable()
    return end


def test_mckey(snooped):
    """Over IPv4 only: on RoCEv2, rdma_cm joins no IPv6 group, whatever the driver."""

    def mckey(end):
        return f"mckey -m {GROUP} -b {end.ipv4} -C {MESSAGES}"

    def bridge_has_learnt():
        for receiver in receivers:
            receiver.require_running()
        table = snooped.run_in_middle("bridge mdb show").output
        return all(f"port to-{end.netns} grp {GROUP} " in table for end in members)

    members = [snooped.right, add_third_end(snooped)]
    receivers = [end.start(mckey(end)) for end in members]
    wait_until(bridge_has_learnt, "the bridge to hear of the joins")
    snooped.left.run(f"{mckey(snooped.left)} -s")
    for receiver in receivers:
        receiver.wait()

    assert [end.counters()["rcvd_pkts"] for end in members] == [MESSAGES, MESSAGES]
    sent = snooped.left.guest.read(f"{snooped.left.sysfs}/ports/1/counters/multicast_xmit_packets")
    assert int(sent) == MESSAGES
    assert [end.counters()["rcvd_mcast_pkts"] for end in members] == [MESSAGES, MESSAGES]
