# SPDX-License-Identifier: GPL-2.0
"""Other people's projects, built in a fresh Debian, run their own tests under softib-run."""

import re
import subprocess

import pytest

from harness.fresh_root import FreshRoot
from harness.workspace import BUILD, CHECKOUT

pytestmark = pytest.mark.long

PACKAGES = (
    "qemu-system-x86,pipx,ibverbs-providers,libibverbs-dev,librdmacm-dev,build-essential,pkgconf,"
    "python3-netifaces,cmake,libclang-dev,libblas-dev,liblapack-dev,mpi-default-dev,"
    "mpi-default-bin"
)
SIDEWAY = "0.4.3"
RECEIVED = "/sys/class/infiniband/*/ports/1/hw_counters/rcvd_bytes"


@pytest.fixture(scope="module")
def root(pool):
    pool.stop()
    with pool.room_for_a_guest(), FreshRoot(pool.workspace, "trixie", PACKAGES) as root:
        root.run("sed -i 'p; s/^deb /deb-src /' /etc/apt/sources.list; apt-get update")
        root.add_user()
        root.run_as_user("pipx install /mnt/softib-*.whl", {BUILD / "dist": "/mnt"})
        yield root


def test_valkey(root):
    """Its script allows a minute, which under emulation takes an otherwise idle machine."""
    root.run_as_user(
        "apt-get source valkey; cd valkey-*/\n"
        "make -j2 -C src MALLOC=libc BUILD_RDMA=yes OPTIMIZATION=-O0 valkey-server\n"
        "make -C tests/rdma"
    )

    output = root.run_as_user(
        "cd valkey-*/; export PYTHONUNBUFFERED=1; softib-run -- ./runtest-rdma\n"
        "softib-run --root -- sh -c 'rdma link delete rxe0; ./runtest-rdma --install-rxe'"
    )

    passed = re.findall(r"test prepare (\w+) .*\n(?:.*\n)*?.*RDMA test in [\d.]+s \[OK\]", output)
    assert passed == ["rxe0", "rxe_eth0"], output


def test_a_rust_crate(root):
    # Its other test only compiles programs.
    tests = "cargo test --locked --no-fail-fast --lib --test 'test_*'"
    root.run("apt-get install -y -t trixie-backports cargo rustc")
    root.run_as_user(
        f"cargo info sideway@{SIDEWAY}; cp -r .cargo/registry/src/*/sideway-{SIDEWAY} sideway\n"
        f"cd sideway; {tests} --no-run"
    )

    output = root.run_as_user(f"cd sideway; softib-run -- {tests} --offline")

    assert sum(map(int, re.findall(r"test result: ok. (\d+) passed", output))) > 50, output


@pytest.mark.parametrize("network", ["", "--fabric tree.net"], ids=["roce", "fat-tree"])
def test_hpc_challenge(root, network):
    tree = "fabric generate fat-tree --leaves 2 --spines 2 --adapters-per-switch 2"
    topology = subprocess.check_output([CHECKOUT / "softibctl", *tree.split()], text=True)
    root.run_as_user(
        "[ -e hpcc-*/ ] || apt-get source hpcc; cd hpcc-*/; make arch=Debian; rm -f hpccoutf.txt\n"
        f"sed 's/^1000 *Ns/200 Ns/' _hpccinf.txt >hpccinf.txt; cat >tree.net <<'END'\n{topology}END"
    )
    job = f'mpirun -n 4 ./hpcc; for n in $SOFTIB_NODES; do ssh $n grep -H . "{RECEIVED}"; done'

    output = root.run_as_user(
        f"cd hpcc-*/; softib-run --nodes 4 {network} -- sh -ec '{job}'; cat hpccoutf.txt"
    )

    assert ("Success=1" in output, "FAILED" in output) == (True, False), output
    received = [int(count) for count in re.findall(r"rcvd_bytes:(\d+)", output)]
    assert (len(received), min(received) > 1 << 20) == (4, True)
