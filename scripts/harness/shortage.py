# SPDX-License-Identifier: GPL-2.0
"""Sets up the kernel's fault injection for allocations, which only the debug kernel has."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import pytest

from harness.guest import Guest

DEBUGFS = "/sys/kernel/debug"
# Where x86-64 puts modules. On the debug kernel softib is the only one that runs.
MODULE_ADDRESSES = {"require-start": "0xffffffffa0000000", "require-end": "0xffffffffff000000"}
DEEPEST_STACK = 32

# The rest of the kernel says so when an allocation of its own fails.
OTHERS_COMPLAINTS = (
    r"^(socket: no more sockets|kobject: kobject_add_internal failed .*error: -12"
    r"|infiniband \w+: Couldn't |__ib_cache_gid_add: .* error=-12|ib_srpt .*failed"
    r"|infiniband \w+: add_roce_gid GID add failed"
    r"|workqueue: Failed to \w+ a rescuer|faux_(device_create_with_groups|driver softib): "
    r"|kmemleak: Cannot allocate a scan area)"
)


needs_injection = pytest.mark.skipif(
    "config.getoption('kernel') != 'debug'", reason="only the debug kernel has fault injection"
)


@contextmanager
def _settings(guest: Guest, allocators: dict[str, dict[str, str]]) -> Iterator[None]:
    """Writes them in their order, and afterwards restores them in the opposite one."""
    values = {
        f"{DEBUGFS}/{allocator}/{name}": value
        for allocator, settings in allocators.items()
        for name, value in settings.items()
    }
    before = {path: guest.read(path) for path in values}
    for path, value in values.items():
        guest.write(path, value)
    try:
        yield
    finally:
        for path in reversed(before) if guest.alive else ():
            guest.write(path, before[path])


def sparing(guest: Guest, function: str) -> AbstractContextManager[None]:
    """Lets no allocation fail that has this function of the kernel's on its stack."""
    symbols = guest.run(f"grep -m 1 -A 1 ' {function}$' /proc/kallsyms").output.splitlines()
    start, end = (f"0x{line.split()[0]}" for line in symbols)
    bounds = {"reject-start": start, "reject-end": end}
    return _settings(guest, {"failslab": bounds, "fail_page_alloc": bounds})


@contextmanager
def failing(
    guest: Guest, within_frames: int | None = None, percent: int = 0, atomic_only: bool = False
) -> Iterator[None]:
    """Lets allocations fail: `percent` of them, and those that a program picks by their number.

    With `within_frames`, only those count that have softib so near the top of their stack.
    """
    guest.allow_complaint(OTHERS_COMPLAINTS)
    common = {"verbose": "0", "times": "-1", "ignore-gfp-wait": "Y" if atomic_only else "N"}
    near_softib = MODULE_ADDRESSES | {"stacktrace-depth": str(within_frames or DEEPEST_STACK)}
    slab = common | (near_softib if within_frames else {})
    # Any other page might be one that a program has faulted on.
    pages = common | near_softib | {"min-order": "0", "ignore-gfp-highmem": "N"}
    chance = {"probability": str(percent)}
    with _settings(guest, {"failslab": slab | chance, "fail_page_alloc": pages | chance}):
        yield
