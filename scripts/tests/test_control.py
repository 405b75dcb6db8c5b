# SPDX-License-Identifier: GPL-2.0
"""/dev/softib: its interface, and that it exists exactly while an HCA does."""

import pytest

from harness.cases import each_case

# As in programs/lib/links.h.
LINKS = 3


@pytest.fixture
def netdevs(driver):
    """The netdevs on which the programs add their links."""
    if driver.name != "softib":
        pytest.skip("rdma_rxe has no control device")
    commands = (f"link add lower{number} up type dummy\n" for number in range(LINKS))
    driver.guest.write("/tmp/ip.batch", "".join(commands))
    driver.guest.run("modprobe dummy numdummies=0; ip -batch /tmp/ip.batch")


@each_case("lifetime")
@pytest.mark.usefixtures("netdevs")
def test_control_device(guest, case):
    if case.name == "failed_creation_leaves_no_trace":
        inject_allocation_failures(guest)
    case.run(guest)


@each_case("control", "registrations")
@pytest.mark.usefixtures("netdevs")
def test_control_interface(guest, case):
    case.run(guest)


def inject_allocation_failures(guest):
    if "failslab" not in guest.list_folder("/sys/kernel/debug"):
        pytest.skip("this kernel has no fault injection; the debug kernel has")
    # The rest of the kernel says so when an allocation of its own fails.
    guest.allow_complaint(
        r"^(socket: no more sockets|kobject: kobject_add_internal failed .*error: -12"
        r"|infiniband \w+: Couldn't |__ib_cache_gid_add: .* error=-12|ib_srpt .*failed)"
    )
    for allocator in "failslab", "fail_page_alloc":
        guest.write(f"/sys/kernel/debug/{allocator}/verbose", "0")
    guest.write("/sys/kernel/debug/failslab/ignore-gfp-wait", "N")
