# SPDX-License-Identifier: GPL-2.0
"""The kernel's own verbs, through the cases of the module `check` in kernel/."""

import pytest

from harness import fabric, topology
from harness.cases import case_names
from harness.shared_network import Layout
from harness.workspace import CHECKOUT

SOURCES = CHECKOUT / "scripts/tests/kernel"
CASES = [f"{file.stem}.{name}" for file in sorted(SOURCES.glob("*.c")) for name in case_names(file)]
DIRECT = Layout(topology.veth_pair)
FABRIC = Layout(fabric.embedded_pair)


@pytest.fixture(scope="module")
def module(pool):
    return pool.workspace.build_client("check")


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("devices", ["two_devices", "one_device", "fabric"])
def test_kernel_client(network, module, case, devices):
    with network.use(FABRIC if devices == "fabric" else DIRECT) as pair:
        a, b = pair.left, pair.left if devices == "one_device" else pair.right
        guest = a.guest
        hosts = f"a={a.link} a_gid={a.gid_index()} b={b.link} b_gid={b.gid_index()}"

        guest.run(f"insmod {module} {case.partition('.')[2]} {hosts}")

        if guest.read("/sys/module/check/parameters/passed") != "Y":
            complaints = guest.take_complaints()
            # The case still holds its queue pairs.
            guest.stop()
            pytest.fail("\n".join(complaints), pytrace=False)
        guest.run("rmmod check")
