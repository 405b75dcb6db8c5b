# SPDX-License-Identifier: GPL-2.0
"""`softibctl check`: its findings, its scope, and the device that it shakes."""

import re
from dataclasses import replace
from functools import partial

import pytest

from harness import fabric, failures, topology
from harness.cases import Case, cases_of, each_case
from harness.shared_network import Layout
from harness.topology import Pair

DIRECT = Layout(topology.veth_pair)
JUMBO = Layout(partial(topology.veth_pair, mtu=9000))
LATE = replace(DIRECT, module_parameters="read_late=1")
FABRIC = Layout(fabric.embedded_pair)
NOBODY = "setpriv --reuid 65534 --clear-groups"
ROUNDS = 200

# The reason of each case of unpunished.c, and a part of its sentence.
FINDINGS = {
    "buffer_reused": ("buffer_changed", "64 bytes at 0x.* changed after the post"),
    "middle_of_a_large_buffer_reused": ("buffer_changed", "131072 bytes"),
    "buffer_reused_during_rnr_retries": ("buffer_changed", "64 bytes"),
    "deregistered_under_a_send": ("deregistered_in_use", "deregistered while it was outstanding"),
    "deregistered_under_a_receive": ("deregistered_in_use", "lkey 0x"),
    "unmapped_under_a_send": ("used_after_unmap", "64 bytes at 0x.* have been unmapped"),
    "unmapped_under_a_receive": ("used_after_unmap", "64 bytes"),
    "unmapped_under_the_peers_write": ("used_after_unmap", "64 bytes"),
    "never_signalled": ("unsignalled_queue", "All 15 slots"),
    "cq_for_one_qp_of_two": ("cq_too_small", "23 completions can be due on a CQ of 15"),
    "receives_overlap": ("receives_overlap", "outstanding receive of wr_id 11"),
    "receives_of_an_srq_overlap": ("receives_overlap", "outstanding receive of wr_id 11"),
    "datagram_receives_overlap": ("receives_overlap", "outstanding receive of wr_id 11"),
    "forwards_a_read_without_a_fence": ("missing_fence", "READ or atomic of wr_id 6"),
    "overwrites_what_it_reads_without_a_fence": ("missing_fence", "READ or atomic of wr_id 6"),
    "psns_differ": ("psns_differ", "sq_psn is 16777213, but the rq_psn .* is 16777214"),
    "mtus_differ": ("mtus_differ", "path_mtu is 1024, but that of .* is 512"),
    "qp_numbers_differ": ("qp_numbers_differ", "and not to this one"),
    "addresses_differ": ("addresses_differ", "do not mirror each other"),
    "rd_atomic_differs": ("rd_atomic_differs", "max_rd_atomic is 16, but .* is 1"),
    "receive_posted_late": ("peer_not_ready", "refused by .*: no receive was posted"),
    "destroyed_with_completions": ("unpolled_completions", "had not been polled: 1"),
}


def assert_found_unless_corrected(case, pair):
    guest, (reason, pattern) = pair.left.guest, FINDINGS[case.name]
    wrong, right = (
        failures.check(guest, failures.command(case, pair, wrong)) for wrong in (True, False)
    )

    sentences = [each["sentence"] for each in wrong.findings if each["reason"] == reason]
    assert any(re.search(pattern, each) for each in sentences), wrong.output
    assert (wrong.status, wrong.summary["findings"]) == (1, len(wrong.findings)), wrong.output
    assert (right.status, right.findings) == (0, []), right.output


@each_case("unpunished")
def test_a_mistake_is_found_and_its_correction_is_not(network, case):
    with network.use(DIRECT) as pair:
        assert_found_unless_corrected(case, pair)


def test_the_table_has_every_case():
    assert list(FINDINGS) == [case.name for case in cases_of("unpunished")]


def test_a_failure_is_explained_while_the_command_runs(network):
    with network.use(DIRECT) as pair:
        program = failures.command(Case("mistakes", "wrong_qp_number"), pair)
        process = pair.left.guest.start(f"softibctl check -- sh -c '{program}; exec sleep 999'")

        process.wait_for_output("WRITE dropped by rxe1: there is no QP")

        process.kill()
        process.wait(check=False)


def test_statuses_and_ignored_reasons(network):
    with network.use(DIRECT) as pair:
        program = failures.command(Case("unpunished", "receive_posted_late"), pair)

        def run(options, command=program):
            result = pair.left.guest.run(f"softibctl check {options} -- {command}", check=False)
            return result.status, result.output.splitlines()[-1].removeprefix("softibctl check: ")

        assert run("") == (1, "1 finding in 2 QPs.")
        assert run("", f"sh -c '{program}; exit 7'")[0] == 7
        assert run("--ignore no_receive") == (0, "0 findings in 2 QPs.")
        assert run("--ignore Peer-Not-Ready,500 --shake 3") == (
            0,
            "0 findings in 2 QPs, shaken with seed 3.",
        )
        assert run("--shake 3 --only-shake") == (0, "2 QPs, shaken with seed 3.")
        assert run("", "true")[1].startswith("nothing was checked")
        assert run("--ignore nonsense")[0] == 2


def test_findings_that_come_too_fast_still_count(network):
    with network.use(DIRECT) as pair:
        program = failures.command(Case("strangers", "flood"), pair)
        checked = failures.check(pair.left.guest, f"kill -STOP $PPID; {program}; kill -CONT $PPID")

        assert (checked.status, len(checked.findings)) == (1, 64)
        assert checked.summary == {"findings": 300, "not_shown": 236, "qps": 300}


def test_only_descendants_are_watched_unless_all_are(network):
    with network.use(DIRECT) as pair:
        guest = pair.left.guest
        program = failures.command(Case("unpunished", "mtus_differ"), pair)
        guest.run("rm -f /tmp/fifo; mkfifo /tmp/fifo")
        idle = guest.start("softibctl check -- sh -c 'echo begun; read line < /tmp/fifo'")
        everything = guest.start("softibctl check --all")
        everything.wait_for_output("Checking")
        idle.wait_for_output("begun")

        guest.run(program)
        orphan = failures.check(guest, f"( (sleep 0.2; {program}) & ) | cat")
        guest.run(f"echo > /tmp/fifo; kill -INT {everything.pid}")

        assert orphan.summary["findings"] == 1
        assert "nothing was checked" in idle.wait().output
        assert "1 finding in 2 QPs" in everything.wait(check=False).output


def test_a_check_needs_no_privilege_unless_it_watches_others(network):
    with network.use(DIRECT) as pair:
        end = pair.left
        end.run("chmod 666 /dev/infiniband/uverbs*")
        end.run("cp $(command -v check-unpunished) /tmp")
        program = "/tmp/" + failures.command(Case("unpunished", "mtus_differ"), Pair(end, end))

        def run(options):
            return end.run(f"{NOBODY} softibctl check {options} -- {program}", check=False).output

        assert "[mtus_differ]" in run("")
        assert "need CAP_NET_ADMIN" in run("--all")
        assert "need CAP_NET_ADMIN" in run("--kernel")


def went_wrong(pair, name, prefix=""):
    program = failures.command(Case("timing", name), pair)
    return int(pair.left.guest.run(f"{prefix} {program}").output.splitlines()[0])


@each_case("timing")
@pytest.mark.parametrize("within_one_device", [False, True], ids=["veth", "one_device"])
def test_shaking_breaks_a_program_that_relies_on_kindness(network, case, within_one_device):
    with network.use(DIRECT) as pair:
        pair = Pair(pair.left, pair.left) if within_one_device else pair
        shaken = "softibctl check --shake {} --only-shake --"
        # A watching thread sees nothing while a busy host runs the guest's two CPUs in turn.
        assert any(went_wrong(pair, case.name, shaken.format(seed)) for seed in range(100))


def test_a_device_that_is_not_shaken_scribbles_on_nothing(network):
    with network.use(DIRECT) as pair:
        assert went_wrong(pair, "reads_a_receive_early") == 0


@pytest.mark.parametrize("program", ["transfers", "datagrams", "uc", "srq", "memory_windows"])
def test_correct_programs_pass_when_shaken(network, program):
    with network.use(JUMBO) as pair:
        for seed, case in enumerate(cases_of(program)):
            command = failures.command(case, pair)
            pair.left.guest.run(f"softibctl check --shake {seed} --only-shake -- {command}")


def test_read_late_damages_an_overwritten_buffer(network):
    with network.use(LATE) as pair:
        assert went_wrong(pair, "overwrites_its_buffer") > ROUNDS / 4


def test_findings_in_a_fabric(network):
    with network.use(FABRIC) as pair:
        for name in "addresses_differ", "buffer_reused", "unmapped_under_the_peers_write":
            assert_found_unless_corrected(Case("unpunished", name), pair)
