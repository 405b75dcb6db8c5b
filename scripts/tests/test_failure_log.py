# SPDX-License-Identifier: GPL-2.0
"""The log of failures: its text, who may see what, and its tracepoint."""

import re

import pytest

from harness import failures, topology
from harness.cases import Case
from harness.topology import Pair

NUMBER = r"\d+"


def test_the_text_names_process_qp_and_wr(pair):
    guest = pair.left.guest
    guest.run(failures.command(Case("mistakes", "write_without_remote_write"), pair))

    heading, sentence, cure = guest.run("softibctl why rxe1").output.splitlines()[-3:]

    assert re.fullmatch(
        rf"\d+s ago, rxe0 QP {NUMBER}, check-mistakes \(pid {NUMBER}\): WRITE with wr_id 7 failed"
        r" with REM_ACCESS_ERR \[peer_denied_access\]",
        heading,
    )
    assert sentence.startswith("    WRITE refused by rxe1 QP")
    assert cure == "    Register the memory with that flag."
    assert 'no device "rxe9"' in guest.run("softibctl why rxe9", check=False).output


def as_user(user):
    return f"setpriv --reuid {user} --clear-groups"


@pytest.fixture
def fresh(driver):
    """One device that anybody may use, and an empty log."""
    driver.unload()
    driver.load()
    end = topology.lone_endpoint(driver)
    end.run("chmod 666 /dev/infiniband/uverbs*")
    return Pair(end, end)


def test_a_user_sees_only_their_own_failures(fresh):
    guest = fresh.left.guest
    for user, name in (1001, "wrong_qp_number"), (1002, "lkey_of_nothing"):
        guest.run(f"{as_user(user)} {failures.command(Case('mistakes', name), fresh)}")

    def seen(prefix):
        return failures.reasons_in(failures.why(guest, prefix=prefix))

    assert seen(as_user(1001)) == {"retries_exceeded", "no_such_qp"}
    assert seen(as_user(1002)) == {"unknown_key"}
    assert seen("") == {"retries_exceeded", "no_such_qp", "unknown_key"}
    assert seen(as_user(1003)) == set()
    assert seen("unshare --map-root-user") == set()
    assert "no recent failure" in guest.run(f"{as_user(1003)} softibctl why").output


def test_a_container_does_not_see_the_failures_of_its_user_outside(fresh):
    guest, user = fresh.left.guest, as_user(1002)
    if "pid" not in guest.list_folder("/proc/self/ns"):
        pytest.skip("the kernel has no PID namespaces")
    guest.run(f"{user} {failures.command(Case('mistakes', 'lkey_of_nothing'), fresh)}")

    assert len(failures.why(guest, prefix=user)) == 1
    assert failures.why(guest, prefix=f"unshare --pid --fork {user}") == []


def test_nobody_learns_of_another_users_keys(fresh):
    """The program's two ends have different users, and the requester uses its own MR's key."""
    guest = fresh.left.guest
    Case("strangers", "use_each_others_keys").run_between(fresh)

    requester, responder, root = (
        failures.why(guest, prefix=prefix) for prefix in (as_user(1001), as_user(1002), "")
    )

    assert [(each["reason"], each["cause"]) for each in requester] == [
        ("peer_denied_access", None),
        ("unknown_key", None),
    ]
    assert [(each["reason"], each["values"]) for each in responder] == [("unknown_key", {})]
    assert "0x" not in responder[0]["sentence"] + responder[0]["cure"]
    assert root[0]["cause"]["values"] == {"key": root[0]["values"]["key"]}


def test_one_user_cannot_push_out_anothers_failures(fresh):
    guest = fresh.left.guest
    guest.run(f"{as_user(1001)} {failures.command(Case('mistakes', 'huge_cq'), fresh)}")

    guest.run(f"{as_user(1002)} {failures.command(Case('strangers', 'flood'), fresh)}")

    assert len(failures.why(guest, prefix=as_user(1002))) == 64
    assert len(failures.why(guest, prefix=as_user(1001))) == 1


def test_a_drop_has_a_tracepoint_and_is_no_consume(pair):
    guest = pair.left.guest
    if not failures.has_tracing(guest):
        pytest.skip("the kernel has no tracing")
    with failures.tracing(guest) as lines:
        guest.run(failures.command(Case("mistakes", "wrong_qkey"), pair))
    trace = "\n".join(lines)

    assert re.search(
        rf"softib_failure: rxe1 qp={NUMBER} pid={NUMBER} reason=605 \(wrong_qkey\) effect=dropped"
        r".* values=\{0x11223344,.*\n.*kfree_skb: ",
        trace,
    ), trace
