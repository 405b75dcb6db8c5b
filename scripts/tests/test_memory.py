# SPDX-License-Identifier: GPL-2.0
"""Regions in memory that the guest must prepare: very much of it, huge pages, and an NVDIMM."""

import uuid

import pytest

from harness.cases import Case, each_case
from harness.waiting import wait_until

HUGE_PAGES = "/proc/sys/vm/nr_hugepages"
NVDIMM_BUS = "/sys/bus/nd"
DAX = "dax0.0"


@pytest.fixture
def fresh_boot(pool):
    """Earlier tests leave unmovable pages all over the memory."""
    pool.stop()


@pytest.mark.usefixtures("fresh_boot")
def test_2_gib_of_huge_pages(guest, pair):
    def has_enough():
        guest.write("/proc/sys/vm/drop_caches", "3")
        guest.write("/proc/sys/vm/compact_memory", "1")
        guest.write(HUGE_PAGES, "1024")
        return guest.read(HUGE_PAGES) == "1024"

    with guest.finally_run(f"echo 0 >{HUGE_PAGES}"):
        wait_until(has_enough, "2 GiB of huge pages")
        Case("large_regions", "huge_pages").run_between(pair)


def test_2_gib_of_ordinary_pages(pair):
    Case("large_regions", "ordinary_pages").run_between(pair)


@pytest.fixture
def dax(guest):
    """The machine's NVDIMM as a device DAX file, made as ndctl would."""
    if DAX in guest.list_folder("/dev"):
        return f"/dev/{DAX}"
    guest.run("modprobe -a nfit dax_pmem device_dax")
    wait_until(lambda: DAX in guest.list_folder(f"{NVDIMM_BUS}/devices"), "the NVDIMM")
    settings = {"uuid": str(uuid.uuid4()), "mode": "ram", "align": "4096"}
    for name, value in {**settings, "namespace": "namespace0.0"}.items():
        guest.write(f"{NVDIMM_BUS}/devices/{DAX}/{name}", value)
    guest.write(f"{NVDIMM_BUS}/drivers/dax_pmem/bind", DAX)
    wait_until(lambda: DAX in guest.list_folder("/dev"), "the DAX device")
    return f"/dev/{DAX}"


@each_case("persistence")
def test_persistent_memory(pair, dax, case):
    case.run_between(pair, dax=dax)
