# SPDX-License-Identifier: GPL-2.0
"""The memory that a guest's kernel has in use."""

import re

from harness.guest import Guest


def _vacant_slab_kib(guest: Guest) -> int:
    caches = re.findall(r"^\S+ +(\d+) +(\d+) +(\d+)", guest.read("/proc/slabinfo"), re.MULTILINE)
    return sum((int(slots) - int(used)) * int(size) for used, slots, size in caches) // 1024


def kernel_kib(guest: Guest) -> int:
    """Without the vacant slots of slabs, in which a few objects would hide."""
    guest.write("/proc/sys/vm/drop_caches", "2")
    counts = dict(re.findall(r"(\w+): +(\d+) kB", guest.read("/proc/meminfo")))
    held = sum(int(counts[name]) for name in ("Slab", "VmallocUsed", "Percpu"))
    return held - _vacant_slab_kib(guest)
