# SPDX-License-Identifier: GPL-2.0
"""Too little memory: creating fails with ENOMEM and leaks nothing, and traffic only slows down."""

from contextlib import contextmanager

import pytest

from harness import configfs, fabric, shortage, topology
from harness.cases import Case, cases_of, each_case
from harness.fabric import Fabric, FabricPair
from harness.shortage import DEEPEST_STACK
from harness.waiting import wait_until

# Reaches softib's allocations and those of the functions that it calls, but not the thousands of
# sysfs files and MAD buffers that the RDMA core makes for a device. test_control.py samples those.
OWN_FRAMES = 7
CGROUPS = "/sys/fs/cgroup"

each_link_type = pytest.mark.parametrize(
    "layout", [topology.veth_pair, fabric.embedded_pair], ids=["roce", "native"]
)


@contextmanager
def failing_outside_registration(guest):
    """With IPoIB, one takes seconds and calls hundreds of verbs: the same as for a RoCE link."""
    with shortage.failing(guest, DEEPEST_STACK), shortage.sparing(guest, "ib_register_device"):
        yield


def has_given_up(sweep):
    return sweep and not sweep["complete"]


@shortage.needs_injection
class TestEachAllocation:
    def test_loading(self, guest, driver):
        driver.unload()
        # The `kernel` crate crashes if that fails: see Documentation/safety.md.
        spared = shortage.sparing(guest, "configfs_register_subsystem")
        with shortage.failing(guest, DEEPEST_STACK), spared:
            Case("short_setup", "loading").run(guest, module=guest.workspace.module)

    def test_adding_a_roce_link(self, guest, driver):
        guest.run("ip link add lower0 up type dummy")
        with shortage.failing(guest, OWN_FRAMES):
            Case("short_setup", "adding_a_link").run(guest, type="rxe")

    def test_adding_a_native_link(self, guest, driver):
        guest.run("ip link add lower0 up type dummy")
        with failing_outside_registration(guest):
            Case("short_setup", "adding_a_link").run(guest, type="softib")

    def test_building_a_fabric(self, guest, driver):
        configfs.mount(guest)
        with failing_outside_registration(guest):
            Case("short_setup", "building_a_fabric").run(guest, fabric=configfs.FABRIC)

        subnet = Fabric(driver)
        subnet.settle()
        Case("transfers", "fetch_and_add").run_between(
            FabricPair(subnet.hca(0), subnet.hca(1), subnet)
        )

    @each_link_type
    def test_verbs(self, guest, driver, layout):
        pair = layout(driver)
        with shortage.failing(guest):
            for case in cases_of("short_verbs"):
                case.run_between(pair)


@shortage.needs_injection
class TestRandomFailures:
    @each_link_type
    def test_traffic_stays_exact(self, guest, driver, layout):
        pair = layout(driver)
        with shortage.failing(guest, DEEPEST_STACK, percent=10, atomic_only=True):
            Case("mix", "pipelined_mix").run_between(pair, seed=4, requests=300)

        for end in pair.ends:
            assert end.counters()["send_deferred"] > 0

    def test_the_manager_finishes_once_there_is_memory(self, guest, driver):
        subnet, hca = Fabric(driver), f"{configfs.FABRIC}/hca0"
        # Among stubs no manager runs, so its first sweep comes with the cable of the first HCA.
        subnet.generate(fabric.FAT_TREE, hcas=0)
        subnet.control("unplug hca0/1")
        guest.run(f"cd {hca}; echo 0 >enable; echo hca >type; echo 1 >enable")

        programs = shortage.sparing(guest, "do_syscall_64")
        with programs, shortage.failing(guest, DEEPEST_STACK, percent=100):
            subnet.control("plug hca0/1")
            wait_until(lambda: has_given_up(subnet.status()["last_sweep"]), "a sweep to fail")

        subnet.settle()
        assert subnet.hca(0).port_state == "ACTIVE"


@each_case("quota")
def test_cgroup(guest, pair, case):
    guest.run(f"mountpoint -q {CGROUPS} || mount -t cgroup2 cgroup2 {CGROUPS}")
    guest.write(f"{CGROUPS}/cgroup.subtree_control", "+memory")
    guest.run(f"mkdir {CGROUPS}/user")
    with guest.finally_run(f"rm -f /tmp/go; rmdir {CGROUPS}/user"):
        case.run_between(pair, cgroup=f"{CGROUPS}/user", region="explicit", until="/tmp/go")
