# SPDX-License-Identifier: GPL-2.0
"""NFS over RDMA, with the kernel's client and server."""

import random

import pytest

from harness import fabric, nfs, traffic

TREE = "/tmp/tree"

# Short data travels in the SEND. Longer data is read or written by RDMA, at most 1 MiB a call.
FILE_SIZES = [0, 1, 1000, 4095, 4096, 4097, 65537, 1 << 20, (2 << 20) + 3]

# Enough that the reply to READDIR is too long for a SEND.
SMALL_FILES = 60


def plant_tree(guest):
    """Returns the number of bytes in its files."""
    sizes = {f"deep/er/{size}": size for size in FILE_SIZES}
    sizes |= {f"wide/{number:0100}": number for number in range(SMALL_FILES)}
    guest.run(f"mkdir -p {TREE}/deep/er {TREE}/wide; ln -s {'far/' * 500} {TREE}/link")
    for name, size in sizes.items():
        guest.write(f"{TREE}/{name}", random.Random(name).randbytes(size))
    return sum(sizes.values())


def checksums(end, folder):
    return sorted(end.run(f"cd {folder}; find -type f -exec cksum {{}} +").output.splitlines())


def copy_and_compare(client, server):
    with client.guest.finally_run(f"rm -rf {TREE}"), nfs.server(server) as export:
        size = plant_tree(client.guest)
        with nfs.mounted(client, server) as remote, traffic.measure(server) as writing:
            client.run(f"cp -r {TREE} {remote}/copy")
        # On the server too, or a fault in writing could be undone by one in reading.
        assert checksums(server, f"{export}/copy") == checksums(client, TREE)
        with nfs.mounted(client, server) as remote, traffic.measure(client) as reading:
            client.run(f"diff -r --no-dereference {TREE} {remote}/copy")

    assert writing.received >= size
    assert reading.received >= size


def test_nfs_between_namespaces(pair):
    copy_and_compare(*pair.ends)


def test_nfs_across_a_fabric(driver):
    copy_and_compare(*fabric.managed_pair(driver).with_ipoib().ends)


@pytest.mark.parametrize("shape", [None, fabric.FAT_TREE], ids=["default", "tree"])
def test_nfs_with_no_daemon(driver, shape):
    copy_and_compare(*fabric.embedded_pair(driver, shape).with_ipoib().ends)


@pytest.mark.long
def test_nfs_with_rxe(ends_with_rxe):
    copy_and_compare(*ends_with_rxe)
