# SPDX-License-Identifier: GPL-2.0
"""What the README's table says of rdma_rxe, siw and ibsim."""

import re
import shutil
import subprocess
from dataclasses import replace

import pytest

from harness import tools, topology
from harness.workspace import BUILD

pytestmark = pytest.mark.long

SIW_SOURCES = "/kernel/source/drivers/infiniband/sw/siw"
OPENSM = "env OSM_CACHE_DIR=/run OSM_TMP_DIR=/run opensm --once --log_file /run/opensm.log"
OPENSM_REFUSALS = {"rxe": "Error from osm_opensm_bind", "siw": "No local ports detected"}
ONE_SWITCH = """\
Switch 2 "switch"
[1] "a"[1]
[2] "b"[1]

Hca 1 "a"
[1] "switch"[1]

Hca 1 "b"
[1] "switch"[2]
"""


@pytest.fixture(scope="module")
def siw_module(pool):
    """Debian's kernel is built without it."""
    output = BUILD / "siw"
    make = ["make", "-s", "-j2", "-C", "/kernel/stock", f"M={SIW_SOURCES}", f"MO={output}"]
    subprocess.run([*make, "CONFIG_RDMA_SIW=m", "modules"], check=True)
    return shutil.copy(output / "siw.ko", pool.workspace.scratch)


@pytest.fixture
def rxe(pool, guest):
    driver = pool.driver(guest, "rxe")
    driver.load()
    return topology.lone_endpoint(driver)


@pytest.fixture
def siw(guest, rxe, siw_module):
    """On the netdev of `rxe`, in place of its link."""
    rxe.delete_link()
    end = replace(rxe, link="siw0")
    guest.run(f"modprobe -a rdma_ucm ib_umad && insmod {siw_module}")
    guest.run(f"rdma link add {end.link} type siw netdev {end.netdev}")
    yield end
    if guest.alive:
        guest.run("rmmod siw")


def attribute(end, name):
    return re.search(rf"^\s+{name}:\s+(\w+)", end.run("ibv_devinfo -v").output, re.MULTILINE)[1]


def test_rxe_speaks_roce_with_all_three_kinds_of_queue_pair(rxe):
    assert rxe.guest.read(f"{rxe.sysfs}/ports/1/gid_attrs/types/{rxe.gid_index()}") == "RoCE v2"
    for kind in "rc", "uc", "ud":
        assert "5 iters" in tools.pingpong(rxe, rxe, f"ibv_{kind}_pingpong -c -n 5 -s 64").wait()


def test_siw_speaks_iwarp_with_rc_alone_and_no_atomics(siw):
    assert attribute(siw, "transport") == "iWARP"
    assert attribute(siw, "atomic_cap") == "ATOMIC_NONE"
    assert tools.rping(siw, siw, "-C 3").wait().count("ping data") == 3
    for kind in "uc", "ud":
        refusal = siw.run(f"ibv_{kind}_pingpong -s 64", check=False).output
        assert "Couldn't create QP" in refusal


@pytest.mark.parametrize("name", OPENSM_REFUSALS)
def test_no_subnet_to_manage(request, name):
    end = request.getfixturevalue(name)
    end.run("modprobe ib_umad")

    assert attribute(end, "link_layer") == "Ethernet"
    assert OPENSM_REFUSALS[name] in end.run(OPENSM, check=False).output
    assert "can't open" in end.run("ibnetdiscover", check=False).output


def test_ibsim_has_management_but_no_data(guest):
    guest.write("/tmp/one-switch.net", ONE_SWITCH)
    simulator = guest.start("stdbuf -oL ibsim --no-console --start /tmp/one-switch.net")
    simulator.wait_for_output("Network simulator ready")

    guest.run(f"ibsim-run {OPENSM}")

    assert "SUBNET UP" in guest.read("/run/opensm.log")
    assert '"switch"' in guest.run("ibsim-run ibswitches").output
    assert "No IB devices found" in guest.run("ibsim-run ibv_devinfo", check=False).output
