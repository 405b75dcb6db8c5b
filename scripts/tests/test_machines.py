# SPDX-License-Identifier: GPL-2.0
"""Guests that form one subnet through tunnels, and outlive its master."""

import re
from contextlib import ExitStack
from itertools import permutations

import pytest

from harness import machines, traffic
from harness.fabric import Fabric
from harness.opensm import OpenSm
from harness.waiting import wait_until

MPI_SECONDS = 600
MPI_OPTIONS = (
    "--allow-run-as-root --mca pml ucx --mca osc ucx --mca opal_common_ucx_devices any"
    " --mca btl self --mca mpi_yield_when_idle 1 -x UCX_TLS=rc_verbs,ud_verbs,self"
    " --prtemca plm_ssh_agent /tmp/agent --prtemca plm_ssh_no_tree_spawn 1"
    " --map-by node:oversubscribe --bind-to none"
)
# The guests have no ssh, so mpirun leaves each remote command in a file, for the test to start.
AGENT = '#!/bin/sh\nhost=$1; shift; echo "$*" >/tmp/new.$host; mv /tmp/new.$host /tmp/for.$host\n'


@pytest.fixture(params=[2, pytest.param(3, marks=pytest.mark.long)], ids=["two", "three"])
def ends(pool, request):
    with machines.joined_guests(pool, request.param) as ends:
        yield ends


def roles(end):
    return [manager["kind"] for manager in Fabric(end.driver).status()["managers"]]


def wait_for_master(ends, master, kind):
    def is_accepted():
        expected = [[kind] if end is master else ["embedded_standby"] for end in ends]
        sm_lids = {int(end.guest.read(f"{end.sysfs}/ports/1/sm_lid"), 16) for end in ends}
        return [roles(end) for end in ends] == expected and sm_lids == {master.lid}

    wait_until(is_accepted, f"{master.ipv4} to be the only master")


def assert_one_subnet(ends):
    """Each guest sees all switches and HCAs, is served by the SA, and reaches the others."""
    for one, other in permutations(ends, 2):
        one.run(f"ip neighbour flush nud all dev {one.netdev}")
        one.run(f"until ping -c 1 -W 1 -s 8000 {other.ipv4}; do sleep 0.2; done")
    for end in ends:
        found = end.diagnose("ibnetdiscover", "-p")
        adapters = re.findall(r"^CA +(\d+) +1 (0x\w+)", found, re.M)
        switches = set(re.findall(r"^SW +\d+ +\d+ (0x\w+)", found, re.M))
        assert {(int(lid), int(guid, 16)) for lid, guid in adapters} == {
            (each.lid, each.guid) for each in ends
        }
        assert len(switches) == len(ends)
        assert end.diagnose("saquery").count("NodeRecord dump") == 2 * len(ends)


def assert_mpi_spans(ends):
    first, *others = ends
    first.guest.write("/tmp/agent", AGENT)
    first.run("chmod +x /tmp/agent; rm -f /tmp/for.*")
    names = {end.ipv4: end.guest.read("/proc/sys/kernel/hostname") for end in ends}
    lines = ["127.0.0.1 localhost", *(f"{address} {name}" for address, name in names.items())]
    for end in ends:
        end.guest.write("/etc/hosts", "\n".join([*lines, ""]))
    hosts = f"-n {len(ends)} --host {','.join(names.values())}"
    ranks = first.guest.workspace.programs / "mpi-ranks"
    with ExitStack() as stack:
        carried = [stack.enter_context(traffic.measure(end)) for end in ends]
        job = first.start(f"mpirun {MPI_OPTIONS} {hosts} {ranks} point-to-point collectives")
        for end in others:
            order = f"for.{names[end.ipv4]}"

            def is_ordered(order=order):
                job.require_running()
                return order in first.guest.list_folder("/tmp")

            wait_until(is_ordered, f"mpirun's command for {end.ipv4}")
            end.start(["sh", "-c", first.guest.read(f"/tmp/{order}")])
        output = job.wait(MPI_SECONDS).output

    crossed = re.findall(rf"passed on {len(ends)} ranks: (\d+) bytes", output)
    assert len(crossed) == 2, output
    assert sum(each.received for each in carried) >= 2 * sum(map(int, crossed))


def lowest(ends):
    return min(ends, key=lambda end: end.guid)


def assert_survivors_work(ends, master):
    survivors = [end for end in ends if end is not master]
    lids = [end.lid for end in survivors]
    assert master.guest.take_complaints() == []

    master.guest.stop()

    wait_for_master(survivors, lowest(survivors), "embedded")
    assert_one_subnet(survivors)
    assert [end.lid for end in survivors] == lids


def test_the_embedded_managers_elect_a_master_and_replace_it(ends):
    wait_for_master(ends, lowest(ends), "embedded")

    assert_one_subnet(ends)
    assert_mpi_spans(ends)
    assert_survivors_work(ends, lowest(ends))


def test_opensm_manages_all_guests_until_its_own_dies(ends):
    wait_for_master(ends, lowest(ends), "embedded")
    host = max(ends, key=lambda end: end.guid)

    opensm = OpenSm(host.guest, host.guid)
    opensm.wait_for("SUBNET UP")
    wait_for_master(ends, host, "master")

    assert "STANDBY" not in opensm.log
    assert_one_subnet(ends)
    assert_mpi_spans(ends)
    assert_survivors_work(ends, host)
