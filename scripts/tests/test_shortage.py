# SPDX-License-Identifier: GPL-2.0
"""Too little memory: creating fails with ENOMEM and leaks nothing, and traffic only slows down."""

import time

import pytest

from harness import configfs, fabric, shortage, topology
from harness.cases import Case, cases_of, each_case
from harness.fabric import Fabric, FabricPair
from harness.shortage import DEEPEST_STACK

# Reaches what softib allocates and the functions that it calls, but not the thousands of sysfs
# files and MAD buffers that the RDMA core makes for a device. test_control.py samples those.
OWN_FRAMES = 5
SOCKET_FRAMES = 7
CGROUPS = "/sys/fs/cgroup"

each_link_type = pytest.mark.parametrize(
    "layout", [topology.veth_pair, fabric.embedded_pair], ids=["roce", "native"]
)


@pytest.fixture
def debug_kernel(pool):
    if pool.workspace.kernel != "debug":
        pytest.skip("this kernel has no fault injection; the debug kernel has")


@pytest.mark.usefixtures("debug_kernel")
class TestEachAllocation:
    def test_loading(self, guest, driver):
        driver.unload()
        # The `kernel` crate crashes if that fails: see Documentation/safety.md.
        spared = shortage.sparing(guest, "configfs_register_subsystem")
        with shortage.failing(guest, DEEPEST_STACK), spared:
            Case("short_setup", "loading").run(guest, module=guest.workspace.module)

    @pytest.mark.parametrize(
        ("link_type", "frames"), [("rxe", SOCKET_FRAMES), ("softib", OWN_FRAMES)]
    )
    def test_adding_a_link(self, guest, driver, link_type, frames):
        guest.run("ip link add lower0 up type dummy")
        with shortage.failing(guest, frames):
            Case("short_setup", "adding_a_link").run(guest, type=link_type)

    def test_building_a_fabric(self, guest, driver):
        configfs.mount(guest)
        with shortage.failing(guest, OWN_FRAMES):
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


@pytest.mark.usefixtures("debug_kernel")
class TestRandomFailures:
    @each_link_type
    def test_traffic_stays_exact(self, guest, driver, layout):
        pair = layout(driver)
        with shortage.failing(guest, DEEPEST_STACK, percent=10, atomic_only=True):
            Case("mix", "pipelined_mix").run_between(pair, seed=4, requests=300)

        for end in pair.ends:
            assert end.counters()["send_deferred"] > 0

    def test_the_manager_finishes_once_there_is_memory(self, guest, driver):
        pair = fabric.embedded_pair(driver)
        with shortage.failing(guest, OWN_FRAMES, percent=100):
            for cable in "spine0/1", "spine0/2":
                guest.write(f"{configfs.FABRIC}/{cable}/plugged", "0")
            time.sleep(2)

        pair.fabric.settle()
        Case("transfers", "fetch_and_add").run_between(pair)


@each_case("quota")
def test_cgroup(guest, pair, case):
    guest.run(f"mountpoint -q {CGROUPS} || mount -t cgroup2 cgroup2 {CGROUPS}")
    guest.write(f"{CGROUPS}/cgroup.subtree_control", "+memory")
    guest.run(f"mkdir {CGROUPS}/user")
    with guest.finally_run(f"rmdir {CGROUPS}/user"):
        case.run_between(pair, cgroup=f"{CGROUPS}/user")
