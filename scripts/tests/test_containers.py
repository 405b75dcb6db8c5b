# SPDX-License-Identifier: GPL-2.0
"""Handing devices to containers. test_wheel.py runs Podman, and test_stacks.py shared links."""

import json

import pytest

from harness import pages, topology
from harness.driver import Driver
from harness.endpoint import Endpoint
from harness.hardware import Options
from harness.waiting import wait_until


@pytest.fixture
def exclusive(pool):
    """The mode can be set only while there is no other namespace."""
    with pool.boot("exclusive", Options()) as guest:
        guest.run("rdma system set netns exclusive; ip link set lo up")
        driver = Driver(guest, "softib")
        driver.load()
        yield driver
        guest.run("ip -all netns delete")
        driver.unload()
        assert guest.take_complaints() == []


def test_a_link_follows_its_netdev_into_a_container(exclusive):
    guest = exclusive.guest
    host = Endpoint(exclusive, None, "veth0", "rxe0", "10.0.0.1", "fd00::1")
    lent = Endpoint(exclusive, None, "eth1", "rxe1", "10.0.0.2", "fd00::2")
    topology.add_namespaces(guest, "pod")
    guest.run("ip link add veth0 type veth peer eth1")
    for end in host, lent:
        end.configure_netdev()
        end.add_link()

    guest.run(pages.blocks("containers.md", "sh")[-1])

    in_pod = "ip netns exec pod cat /sys/class/infiniband/rxe1/ports/1/"
    wait_until(lambda: "ACTIVE" in guest.run(f"{in_pod}state").output, "the port")
    wait_until(lambda: "0a00:0005" in guest.run(f"{in_pod}gids/1").output, "the new GID")
    assert guest.list_folder("/sys/class/infiniband") == ["rxe0"]
    server = guest.start("ip netns exec pod rping -s -C 2")
    client = guest.run("until rping -c -v -C 2 -a 10.0.0.5; do sleep 1; done")
    server.wait()
    assert client.output.count("ping data") == 2

    guest.run("ip netns delete pod")
    wait_until(lambda: guest.run("softibctl list --json").output.strip() == "[]", "both to go")


def test_the_cdi_specification_has_each_device(guest, lone):
    guest.run("rdma link add odd_ type softib netdev lo")

    said = guest.run("softibctl cdi --output /tmp/cdi/softib.json").output

    def paths(owner):
        return [node["path"] for node in owner["containerEdits"]["deviceNodes"]]

    specification = json.loads(guest.read("/tmp/cdi/softib.json"))
    devices = {device["name"]: paths(device) for device in specification["devices"]}
    own, other = devices["all"]
    assert devices == {"rxe0": [own], "all": [own, other]}
    assert guest.read(f"/sys/class/infiniband_verbs/{own.rpartition('/')[2]}/ibdev") == "rxe0"
    assert paths(specification) == ["/dev/infiniband/rdma_cm"]
    assert 'does not allow the name "odd_"' in said
