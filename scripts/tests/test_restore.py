# SPDX-License-Identifier: GPL-2.0
"""`softibctl restore` on a running kernel. The host tests cover how its file may be written."""

import json
import signal

import pytest

from harness import tools, topology
from harness.configfs import FABRIC
from harness.driver import Driver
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


def outcome(guest, text):
    return json.loads(restore(guest, text, "--json").wait().output)["outcome"]


def dump_of(fabric, file):
    """What the fabric is after the file was loaded into an empty one, which it is left as."""
    fabric.control(f"load {file} --hcas 2")
    dump = fabric.guest.run("softibctl fabric dump").output
    fabric.control("clear")
    return dump


@pytest.mark.parametrize(
    "damage",
    [
        # What a `restore` leaves that is killed in each of its three phases.
        "find . -mindepth 1 -depth -type d -exec rmdir {} +; mkdir switch0",
        "for each in */enable; do echo 0 >$each; done; rmdir switch1/*/",
        "echo 0 >hca1/enable",
        "softibctl fabric unplug hca0/1; echo other >switch0/description",
    ],
    ids=["nodes", "cables", "enabling", "by_hand"],
)
def test_a_fabric_is_brought_to_what_its_file_says(driver, damage):
    guest, fabric, text = driver.guest, Fabric(driver), "fabric ring.net hcas 2"
    fabric.control("generate ring >/tmp/ring.net")
    whole = dump_of(fabric, "/tmp/ring.net")
    assert outcome(guest, text) == "added"

    guest.run(f"cd {FABRIC}; {damage}")

    assert [outcome(guest, text), outcome(guest, text)] == ["updated", "present"]
    assert guest.run("softibctl fabric dump").output == whole


def test_a_changed_file_is_applied_under_the_devices_that_stay(driver):
    guest, fabric, text = driver.guest, Fabric(driver), "fabric two.net hcas 2"
    hcas = 'Hca 1 "a"\n[1] "s"[{}]\n\nHca 1 "b"\n[1] "s"[{}]\n\n'
    switch = 'Switch {} "s"\n[{}] "a"[1]\n[{}] "b"[1]\n'

    def write(ports, a, b):
        guest.write("/tmp/two.net", hcas.format(a, b) + switch.format(ports, a, b))

    def indices():
        return [each["ifindex"] for each in json.loads(guest.run("rdma -j dev show").output)]

    # The cables change places, and then the switch is another.
    versions, dumps = [(4, 1, 2), (4, 2, 1), (8, 2, 7)], []
    for version in versions:
        write(*version)
        dumps.append(dump_of(fabric, "/tmp/two.net"))
    write(*versions[0])
    assert outcome(guest, text) == "added"
    before = indices()

    for version, dump in zip(versions[1:], dumps[1:], strict=True):
        write(*version)
        assert outcome(guest, text) == "updated"
        assert guest.run("softibctl fabric dump").output == dump

    assert indices() == before
    fabric.settle()
    tools.perftest(fabric.hca(0), fabric.hca(1), "ib_write_bw -n 5").wait()


def test_a_kernel_without_softib_gets_rdma_rxe(driver):
    guest = driver.guest
    guest.run("ip link add veth0 type veth peer veth1")
    driver.unload()

    for word in "added", "there already":
        text = "link rxe0 type rxe netdev veth0\nlink ib0 type softib"
        result = restore(guest, text).wait(check=False)
        assert result.status == 1
        assert "links of type rxe use rdma_rxe" in result.output
        assert f"netdev veth0: {word}" in result.output
        assert f"{CONFIG}, line 2: " in result.output

    assert devices(guest) == ["rxe0"]
    Driver(guest, "rxe").require_owner_of("rxe0")


def test_a_user_cannot_hold_up_root(driver):
    guest, user = driver.guest, "setpriv --reuid 65534"
    Fabric(driver).generate("ring", hcas=1)
    holder = guest.start(f"{user} flock {FABRIC} sh -c 'echo held; sleep 9999'")
    holder.wait_for_output("held")

    assert guest.run(f"{user} flock /run/softibctl.lock true", check=False).status != 0
    Fabric(driver).control("clear")

    assert devices(guest) == []
