# SPDX-License-Identifier: GPL-2.0
"""Multicast through a bridge that forwards a group only to the ports that have joined it."""

import pytest

from harness.cases import each_case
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


def test_mckey(snooped):
    """Over IPv4 only: on RoCEv2, rdma_cm joins no IPv6 group, whatever the driver."""

    def mckey(end):
        return f"mckey -m {GROUP} -b {end.ipv4} -C {MESSAGES}"

    def bridge_has_learnt():
        receiver.require_running()
        return f"port to-right grp {GROUP} " in snooped.run_in_middle("bridge mdb show").output

    receiver = snooped.right.start(mckey(snooped.right))
    wait_until(bridge_has_learnt, "the bridge to hear of the join")
    snooped.left.run(f"{mckey(snooped.left)} -s")
    receiver.wait()

    assert snooped.right.counters()["rcvd_pkts"] == MESSAGES
