# SPDX-License-Identifier: GPL-2.0
"""A ring of timed cables deadlocks if its routes have a credit loop, and `doctor` names it."""

import re

import pytest

from harness import doctor, streams
from harness.fabric import Fabric
from harness.waiting import wait_until

SWITCHES = 5
HOPS = 2
CLOCKWISE = {(f"switch{n}/2", f"switch{(n + 1) % SWITCHES}/3") for n in range(SWITCHES)}
# A switch that discards a packet which has waited too long would break each deadlock in a second.
PATIENT = "head_of_queue_lifetime 0x14\nleaf_head_of_queue_lifetime 0x14\npacket_life_time 0x14\n"


@pytest.fixture
def ring(driver):
    ring = Fabric(driver)
    ring.control(
        f"generate ring --switches {SWITCHES} | softibctl fabric load - --slowdown 2000",
    )
    ring.settle()
    return ring


def route_with(ring, engine, options=""):
    ring.guest.write("/tmp/opensm.conf", PATIENT)
    ring.guest.write("/tmp/roots", ring.nodes()["switch0"]["guid"])
    manager = ring.manage(
        f"--config /tmp/opensm.conf --routing_engine {engine} --root_guid_file /tmp/roots {options}"
    )
    assert f"{engine} tables configured on all switches" in manager.log


def cyclic_traffic(ring, messages):
    """Each HCA sends to the one `HOPS` switches on, with the SL of its path record."""

    def stream(sender, receiver):
        path = sender.diagnose("saquery", f"-p --src-to-dst {sender.lid}:{receiver.lid}")
        level = int(re.search(r"\bsl\.+(\w+)", path)[1], 0)
        return streams.Stream(sender, receiver, messages, f"-S {level}")

    hcas = [ring.hca(number) for number in range(SWITCHES)]
    return streams.start([stream(hcas[n], hcas[(n + HOPS) % SWITCHES]) for n in range(SWITCHES)])


def test_minhop_deadlocks_and_doctor_names_the_loop(guest, ring):
    route_with(ring, "minhop")

    exchanges = cyclic_traffic(ring, streams.ENDLESS)

    (found,) = wait_until(
        lambda: [each for each in doctor.findings(guest, "credits") if each.get("deadlocked")],
        "a deadlock",
    )
    assert {(link["from"], link["to"]) for link in found["links"]} == CLOCKWISE
    assert ({link["vl"] for link in found["links"]}, found["level"]) == ({0}, "problem")
    assert "switch0/2 > switch1/3 on VL 0, switch1/2 > switch2/3 on VL 0" in found["text"]
    assert "updn" in found["cure"]
    blocked = guest.run("softibctl top --fabric -c 1").output.partition("MOST BLOCKED")[2]
    for near, far in CLOCKWISE:
        assert re.search(rf"{near} > {far} +0\.00 .* 100% .* stalled on VL 0", blocked), blocked
    for exchange in exchanges:
        exchange.client.require_running()


def test_doctor_warns_of_a_loop_that_is_not_stuck(guest, ring):
    route_with(ring, "minhop")
    lids = [ring.hca(number).lid for number in range(SWITCHES)]

    for number in range(SWITCHES):
        ring.hca(number).diagnose("perfquery", lids[(number + HOPS) % SWITCHES])

    # The answers have gone round the other way.
    found = doctor.findings(guest, "credits")
    assert [(each["level"], each["deadlocked"]) for each in found] == [("warning", False)] * 2
    assert CLOCKWISE in [{(it["from"], it["to"]) for it in each["links"]} for each in found]


@pytest.mark.parametrize("engine", ["lash", "updn", "embedded"])
def test_other_routes_have_no_loop(guest, ring, engine):
    if engine != "embedded":
        route_with(ring, engine, "--qos" if engine == "lash" else "")

    for exchange in cyclic_traffic(ring, 50):
        exchange.wait()

    assert [each["level"] for each in doctor.findings(guest, "credits")] == ["ok"]
