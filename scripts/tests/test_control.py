# SPDX-License-Identifier: GPL-2.0
"""/dev/softib: its interface, and that it exists exactly while an HCA does."""

import pytest

from harness import shortage
from harness.cases import Case, each_case

# As in programs/lib/links.h.
LINKS = 3
FAILED_CREATION = Case("lifetime", "failed_creation_leaves_no_trace")


@pytest.fixture
def netdevs(driver):
    """The netdevs on which the programs add their links."""
    if driver.name != "softib":
        pytest.skip("rdma_rxe has no control device")
    commands = (f"link add lower{number} up type dummy\n" for number in range(LINKS))
    driver.guest.write("/tmp/ip.batch", "".join(commands))
    driver.guest.run("modprobe dummy numdummies=0; ip -batch /tmp/ip.batch")


@each_case("lifetime", except_for=FAILED_CREATION)
@pytest.mark.usefixtures("netdevs")
def test_control_device(guest, case):
    case.run(guest)


@shortage.needs_injection
@pytest.mark.usefixtures("netdevs")
def test_control_device_after_a_failed_creation(guest):
    with shortage.failing(guest):
        FAILED_CREATION.run(guest)


@each_case("control", "registrations")
@pytest.mark.usefixtures("netdevs")
def test_control_interface(guest, case):
    case.run(guest)
