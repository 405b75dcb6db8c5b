# SPDX-License-Identifier: GPL-2.0
"""The manual's first lines, typed by a user without privileges in a fresh Debian."""

from pathlib import Path

import pytest

from harness import pages
from harness.fresh_root import FreshRoot
from harness.launcher import PERFTEST
from harness.workspace import BUILD, CHECKOUT

pytestmark = pytest.mark.long

PACKAGES = "qemu-system-x86,pipx,perftest,ibverbs-providers"
# The user's workbench takes half an hour to build, so it stays for the next run.
USERS_CACHE = Path("/var/cache/newcomer")


def with_perftest(lines):
    return lines.replace("make check", f"sh -c {PERFTEST!r}")


@pytest.mark.parametrize("suite", ["bookworm", "trixie"])
def test_the_wheel(pool, suite):
    pool.stop()
    lines = f"cp /mnt/*.whl .\n{pages.blocks('ci.md', 'sh')[0]}"

    with pool.room_for_a_guest(), FreshRoot(pool.workspace, suite, PACKAGES) as root:
        root.add_user()
        output = root.run_as_user(with_perftest(lines), {BUILD / "dist": "/mnt"})
        across = PERFTEST.replace("node0", "node1")
        between = root.run_as_user(f"softib-run --nodes 2 --separate -- sh -c 'ssh node1 {across}'")

    assert ("BW average" in output, "BW average" in between) == (True, True)


def test_a_git_url(pool):
    if Path("/proc/self/uid_map").read_text().split() != ["0", "0", str(2**32 - 1)]:
        pytest.skip("only root has enough ids to give the user some")
    pool.stop()
    USERS_CACHE.mkdir(exist_ok=True)
    copy = (
        "mkdir ~one/softib; cd ~one/softib\n"
        "tar -cC /mnt --exclude=.build --exclude=.git . | tar -x\n"
        "chown -R one: .; chown one: /cache"
    )
    lines = (
        "(cd softib; git init -q; git add .\n"
        "git -c user.name=one -c user.email= commit -qm Import)\n"
        f"export SOFTIB_CACHE=/cache\n{pages.blocks('ci.md', 'sh')[1]}\nsoftib-run -- make check"
    )
    packages = f"{PACKAGES},git,mmdebstrap,mount,uidmap"

    with pool.room_for_a_guest(), FreshRoot(pool.workspace, "trixie", packages) as root:
        root.add_user()
        root.run(copy, {CHECKOUT: "/mnt", USERS_CACHE: "/cache"})
        output = root.run_as_user(with_perftest(lines), {USERS_CACHE: "/cache"})

    assert "BW average" in output
