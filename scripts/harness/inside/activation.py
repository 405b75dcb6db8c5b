# SPDX-License-Identifier: GPL-2.0
"""Adds two HCAs, starts any command that is given, and prints the seconds until both are active.

The time runs from when the second `rdma link add` returns.
"""

import subprocess
import sys
import time
from pathlib import Path

NAMES = "hca0", "hca1"


def main() -> None:
    for name in NAMES:
        subprocess.run(["rdma", "link", "add", name, "type", "softib", "netdev", "lo"], check=True)
    started = time.monotonic()
    manager = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL) if sys.argv[1:] else None
    for name in NAMES:
        while "ACTIVE" not in Path(f"/sys/class/infiniband/{name}/ports/1/state").read_text():
            time.sleep(0.001)
    print(time.monotonic() - started)
    if manager:
        manager.kill()
        manager.wait()


if __name__ == "__main__":
    main()
