# SPDX-License-Identifier: GPL-2.0
"""Automatic path migration between HCAs with two ports."""

import pytest

from harness.cases import Case, each_case
from harness.fabric import Fabric, FabricPair
from harness.shared_network import Layout

TWO_RAILS = """
Switch 4 "one"
[1] "first"[1]
[2] "second"[1]
[3] "two"[3]

Switch 4 "two"
[1] "first"[2]
[2] "second"[2]
[3] "one"[3]

Ca 2 "first"
[1] "one"[1]
[2] "two"[1]

Ca 2 "second"
[1] "one"[2]
[2] "two"[2]
"""
PULLED = Case("path_migration", "pulled_cable_costs_no_data")


def two_rails(driver):
    fabric = Fabric(driver)
    fabric.load(TWO_RAILS, hcas=2)
    fabric.settle()
    return FabricPair(fabric.hca(0), fabric.hca(1), fabric)


RAILS = Layout(two_rails)

each_address = pytest.mark.parametrize("ip_version", [4, 6], ids=["lid", "grh"])


@each_case("path_migration", except_for=PULLED)
@each_address
def test_verbs(network, case, ip_version):
    with network.use(RAILS) as pair:
        case.run_between(pair, ip_version)


@pytest.mark.parametrize(("port", "ip_version"), [("hca0/1", 4), ("hca1/1", 6)])
def test_a_pulled_cable_costs_no_data(network, port, ip_version):
    with network.use(RAILS, keep=False) as pair:
        PULLED.run_between(pair, ip_version, pull=f"softibctl fabric unplug {port}")
