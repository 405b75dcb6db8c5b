# SPDX-License-Identifier: GPL-2.0
"""Whoever swaps rdma_rxe for softib finds every limit, capability and counter still there."""

import re
from dataclasses import dataclass

import pytest

from harness import cleanup, topology

LIMIT = re.compile(r"^\s+(max_\w+|\w+_tbl_len|num_comp_vectors):\s+(0x[0-9a-f]+|\d+)", re.MULTILINE)
MASK = re.compile(r"^\s+(device_cap_flags_ex|port_cap_flags|page_size_cap):\s+(\w+)", re.MULTILINE)
ODP_SECTION = re.compile(r"^\t(\w+_caps):\n((?:\t\t\t\t\t.*\n)+)", re.MULTILINE)

# rdma_rxe advertises these, and has no code for them.
AUTO_PATH_MIG, CHANGE_PHY_PORT, UD_AV_PORT_ENFORCE = 1 << 4, 1 << 5, 1 << 6
DEVICE_MANAGEMENT = 1 << 19


@dataclass(frozen=True)
class Description:
    limits: dict[str, int]
    masks: dict[str, int]
    paging: set[tuple[str, str]]
    counters: set[str]
    files: set[str]


def describe(driver):
    # Our GID table is shorter by default, since each entry costs memory in every namespace.
    driver.load("max_gids=1024" if driver.name == "softib" else "")
    end = topology.lone_endpoint(driver)
    text = end.run("ibv_devinfo -v").output
    description = Description(
        limits={name: int(value, 0) for name, value in LIMIT.findall(text)},
        masks={name: int(value, 0) for name, value in MASK.findall(text)},
        paging={
            (section, line.strip())
            for section, lines in ODP_SECTION.findall(text)
            for line in lines.splitlines()
            if "NO SUPPORT" not in line
        },
        counters=set(end.counters()),
        files={
            f"{folder}/{name}"
            for folder in (".", "ports/1", "ports/1/counters", "ports/1/hw_counters")
            for name in end.guest.list_folder(f"{end.sysfs}/{folder}")
        },
    )
    cleanup.reset(end.guest)
    return description


@pytest.fixture
def both(pool, guest, driver):
    """Ours, then rdma_rxe's."""
    # It adds a capability to each port, and an earlier test may have loaded it anyway.
    guest.allow_complaint(r"^db_root: cannot open")
    guest.run("modprobe ib_srpt")
    return describe(driver), describe(pool.driver(guest, "rxe"))


def test_nothing_of_rxes_is_lost(both):
    ours, theirs = both
    theirs.masks["device_cap_flags_ex"] &= ~(AUTO_PATH_MIG | CHANGE_PHY_PORT | UD_AV_PORT_ENFORCE)

    # Or the patterns have stopped matching.
    assert len(theirs.limits) >= 25
    assert (len(theirs.masks), len(theirs.counters)) == (3, 17)
    assert theirs.masks["port_cap_flags"] & DEVICE_MANAGEMENT
    assert ("rc_odp_caps", "SUPPORT_SEND") in theirs.paging

    lost = {
        "limits": {name: n for name, n in theirs.limits.items() if ours.limits[name] < n},
        "bits": {name: n for name, mask in theirs.masks.items() if (n := mask & ~ours.masks[name])},
        "paging": theirs.paging - ours.paging,
        "counters": theirs.counters - ours.counters,
        "files": theirs.files - ours.files,
    }
    assert not any(lost.values()), str(lost)
