# SPDX-License-Identifier: GPL-2.0
"""`softibctl restore` on a running kernel. The host tests cover how its file may be written."""

import json
import signal

from harness import tools, topology
from harness.fabric import Fabric

CONFIG = "/tmp/softib.conf"


def restore(guest, text, options=""):
    guest.write(CONFIG, text)
    return guest.start(f"softibctl restore {CONFIG} {options}")


def devices(guest):
    return guest.list_folder("/sys/class/infiniband")


def test_links_and_a_fabric_are_added_once(driver):
    guest, fabric = driver.guest, Fabric(driver)
    guest.run("ip link add veth0 type veth peer veth1")
    fabric.control("generate ring >/tmp/ring.net")
    text = "link rxe0 type rxe netdev veth0\nlink ib0 type softib\nfabric ring.net hcas 2\n"

    for outcome in "added", "present":
        reports = restore(guest, text, "--json").wait().output.splitlines()
        assert [json.loads(each)["outcome"] for each in reports] == [outcome] * 3
        assert devices(guest) == ["hca0", "hca1", "ib0", "rxe0"]

    driver.require_owner_of("rxe0")
    fabric.settle()
    tools.perftest(fabric.hca(0), fabric.hca(1), "ib_write_bw -n 5").wait()


def test_each_bad_line_is_named_and_the_good_ones_apply(lone):
    guest = lone.guest
    guest.run("ip link add veth2 type veth peer veth3")
    lines = {
        "lnik a type softib": 'expected "link NAME',
        "link first type softib": None,
        "link b type rxe netdev eth9": "there is no netdev eth9",
        "link c type rxe netdev veth0": "cannot add c on veth0",
        "link rxe0 type rxe netdev veth2": "another device is named rxe0",
        "link rxe0 type softib": "another device is named rxe0",
        "fabric missing.net": "cannot read /tmp/missing.net",
        "link last type rxe netdev veth3": None,
    }

    result = restore(guest, "\n".join(lines)).wait(check=False)

    assert result.status == 1
    assert devices(guest) == ["first", "last", "rxe0"]
    for number, cause in enumerate(lines.values(), 1):
        assert (f"{CONFIG}, line {number}: {cause or ''}" in result.output) == bool(cause)


def test_a_late_netdev_is_waited_for_and_holds_up_no_other_line(driver):
    guest = driver.guest
    text = "link late type rxe netdev veth0\nlink ib0 type softib\n"

    process = restore(guest, text, "--wait 1h")
    process.wait_for_output("link ib0 type softib netdev lo: added")
    assert devices(guest) == ["ib0"]
    topology.run_ip_batch(guest, "link add veth0 type veth peer veth1")

    process.wait()
    assert devices(guest) == ["ib0", "late"]


def test_the_wait_ends(driver):
    result = restore(driver.guest, "link never type rxe netdev eth9", "--wait 1s").wait(check=False)

    assert result.status == 1
    assert "line 1: there is no netdev eth9" in result.output


def test_the_wait_can_be_interrupted_after_a_fabric(driver):
    Fabric(driver).control("generate ring >/tmp/ring.net")
    text = "fabric ring.net hcas 0\nlink never type rxe netdev eth9"
    process = restore(driver.guest, text, "--wait 1h")
    process.wait_for_output("added")

    process.kill(signal.SIGTERM)

    assert process.wait(check=False).status == -signal.SIGTERM


def test_a_dry_run_changes_nothing(driver):
    restore(driver.guest, "link ib0 type softib", "--dry-run").wait()

    assert devices(driver.guest) == []
