# SPDX-License-Identifier: GPL-2.0
"""The kernel's NFS server and client, over RDMA."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from harness.endpoint import Endpoint
from harness.waiting import wait_until

PORT = 20049
EXPORT = "/tmp/export"
MOUNT_POINT = "/tmp/import"
STATE = "/var/lib/nfs"
PIPES = "/run/rpc_pipefs"


@contextmanager
def _mounted(end: Endpoint, arguments: str, path: str) -> Iterator[None]:
    end.run(f"mkdir -p {path}; mount {arguments} {path}")
    with end.guest.finally_run(f"umount {path}", end.netns):
        yield


@contextmanager
def _daemon(end: Endpoint, command: str, opens: str) -> Iterator[None]:
    """A daemon is ready once it has a file open whose path contains `opens`."""
    daemon = end.start(command)

    def is_ready() -> bool:
        daemon.require_running()
        return opens in end.run(f"ls -l /proc/{daemon.pid}/fd", check=False).output

    try:
        wait_until(is_ready, f"`{command}` to start")
        yield
    finally:
        if end.guest.alive:
            daemon.kill()
            daemon.wait(check=False)


@contextmanager
def server(end: Endpoint) -> Iterator[str]:
    """Exports an empty folder, and gives its path."""
    end.run("modprobe -a nfsd rpcrdma")
    with ExitStack() as stack:
        for filesystem, path in [
            ("tmpfs", EXPORT),
            ("tmpfs", STATE),
            ("nfsd", "/proc/fs/nfsd"),
            ("rpc_pipefs", PIPES),
        ]:
            stack.enter_context(_mounted(end, f"-t {filesystem} {filesystem}", path))
        end.run(f"touch {STATE}/etab; exportfs -o fsid=0,rw,no_root_squash,insecure *:{EXPORT}")
        stack.enter_context(end.guest.finally_run("exportfs -ua; exportfs -f", end.netns))
        # It knows that there were no clients before, which spares the grace period of 90 seconds.
        stack.enter_context(_daemon(end, "nfsdcld --foreground", opens="inotify"))
        stack.enter_context(_daemon(end, "rpc.mountd --foreground -N 3", opens="nfsd.fh/channel"))
        end.run(f"rpc.nfsd -N 3 --rdma={PORT} 2")
        stack.enter_context(end.guest.finally_run("rpc.nfsd 0", end.netns))
        yield EXPORT


@contextmanager
def mounted(client: Endpoint, server_end: Endpoint) -> Iterator[str]:
    """Mounts the export with nothing cached, and gives its path."""
    client.run("modprobe -a nfsv4 rpcrdma")
    with _mounted(client, f"-t nfs4 -o proto=rdma,port={PORT} {server_end.ipv4}:/", MOUNT_POINT):
        yield MOUNT_POINT
