# SPDX-License-Identifier: GPL-2.0
"""Opens a shell in a guest with softib loaded and two links up."""

import os
import sys
from pathlib import Path

from harness import installation, topology
from harness.driver import Driver
from harness.guest import Guest
from harness.hardware import ENVIRONMENT, Options
from harness.topology import Pair
from harness.workspace import Workspace, built_module
from softib_run.plan import Launch


def greeting(pair: Pair) -> str:
    left, right = pair.ends
    links = "\n".join(
        f"  {end.link} on {end.netdev} in the namespace {end.netns}: {end.ipv4} and {end.ipv6}"
        for end in pair.ends
    )
    return f"""softib is loaded, with two links:
{links}
Try:
  ip netns exec {right.netns} ib_write_bw -d {right.link} &
  ip netns exec {left.netns} ib_write_bw -d {left.link} {right.ipv4}
The checkout is at /src. Leaving the shell stops the guest, and nothing written in it stays."""


def main() -> None:
    if not sys.stdin.isatty():
        sys.exit("make shell needs a terminal")
    with Workspace(module=built_module("stock")) as workspace:
        workspace.build_programs()
        print(f"Booting. The kernel's console goes to {workspace.logs.relative_to('/src')}.")
        with Guest(workspace, options=Options(attachable=True)) as guest:
            installation.install(guest)
            guest.run("modprobe softib; ip link set lo up")
            print(greeting(topology.veth_pair(Driver(guest, "softib"))), flush=True)
            environment = ENVIRONMENT | {
                "PATH": f"{workspace.programs}:{ENVIRONMENT['PATH']}",
                "PS1": "guest# ",
                "TERM": os.environ["TERM"],
            }
            guest.attach(Launch(["bash", "--norc"], environment, Path("/tmp")))


if __name__ == "__main__":
    main()
