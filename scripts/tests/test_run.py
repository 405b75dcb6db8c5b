# SPDX-License-Identifier: GPL-2.0
"""What `make run` does with a user's command."""

import os
import subprocess
import sys

import pytest

from harness.workspace import CHECKOUT

OWNER = 1234
SCRIPT = """
cat /sys/class/infiniband/rxe0/node_desc
ibv_rc_pingpong -g 1 -n 5 >/dev/null &
until ss -tln | grep -q 18515; do sleep 0.1; done
ibv_rc_pingpong -g 1 -n 5 10.0.0.1 >report
echo "$1" >/dev/stderr
seq 50000
sleep 9999 &
exit 7
"""


def test_a_command_has_the_link_and_the_folder_and_gives_its_status(pytestconfig, tmp_path):
    if pytestconfig.getoption("kernel") != "stock":
        pytest.skip("make run boots only the stock kernel")
    (tmp_path / "my test.sh").write_text(SCRIPT)
    os.chown(tmp_path, OWNER, OWNER)
    command = """sh 'my test.sh' '$HOME; "text"'"""

    result = subprocess.run(
        [sys.executable, CHECKOUT / "scripts/run_command.py", tmp_path, command],
        capture_output=True,
        text=True,
    )

    assert (result.returncode, result.stderr) == (7, "")
    assert result.stdout.splitlines() == ["softib", '$HOME; "text"', *map(str, range(1, 50001))]
    assert "5 iters" in (tmp_path / "report").read_text()
    assert (tmp_path / "report").stat().st_uid == OWNER
