# SPDX-License-Identifier: GPL-2.0
"""Serves the host's requests inside a guest: one line of JSON each way, over a virtio port.

Starting a process is dear under emulation, so the agent enters namespaces and reads files itself.
"""

import contextlib
import json
import os
import select
import signal
import subprocess
from pathlib import Path


class Agent:
    """Each public method is a request."""

    def __init__(self) -> None:
        self._children: dict[int, tuple[subprocess.Popen[bytes], int]] = {}
        self._initial_netns = os.open("/proc/self/ns/net", os.O_RDONLY)
        self._kmsg = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)

    def prepend_path(self, folder: str) -> None:
        os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"

    def start(self, argv: list[str], netns: str | None) -> int:
        if netns:
            with Path("/run/netns", netns).open() as namespace:
                os.setns(namespace, os.CLONE_NEWNET)
        try:
            output = os.open("/tmp", os.O_TMPFILE | os.O_RDWR | os.O_APPEND)
            child = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
        finally:
            if netns:
                os.setns(self._initial_netns, os.CLONE_NEWNET)
        self._children[child.pid] = child, output
        return child.pid

    def wait(self, pid: int, seconds: float) -> tuple[int | None, str]:
        """The exit status, or None if the child still runs, and its output so far."""
        child, output = self._children[pid]
        if child.poll() is None and seconds > 0:
            pidfd = os.pidfd_open(pid)
            select.select([pidfd], [], [], seconds)
            os.close(pidfd)
        status = child.poll()
        text = os.pread(output, os.fstat(output).st_size, 0).decode(errors="replace")
        if status is not None:
            os.close(output)
            del self._children[pid]
        return status, text

    def kill(self, pid: int, number: int = signal.SIGKILL) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, number)

    # Latin-1 carries any byte through JSON.
    def read(self, path: str) -> str:
        return Path(path).read_bytes().decode("latin-1")

    def write(self, path: str, data: str) -> None:
        Path(path).write_bytes(data.encode("latin-1"))

    def list_folder(self, path: str) -> list[str]:
        return sorted(entry.name for entry in Path(path).iterdir())

    def new_kernel_records(self) -> list[str]:
        records = []
        while True:
            try:
                records.append(os.read(self._kmsg, 8192).decode(errors="replace"))
            except BrokenPipeError:
                records.append("3,0,0,-;the kernel log overflowed\n")
            except BlockingIOError:
                return records


def main() -> None:
    agent = Agent()
    port = os.open(next(Path("/dev").glob("vport*p2")), os.O_RDWR)
    with os.fdopen(port, "rb") as requests, os.fdopen(os.dup(port), "wb") as replies:

        def reply(**fields: object) -> None:
            replies.write(json.dumps(fields).encode() + b"\n")
            replies.flush()

        reply(result="ready")
        for line in requests:
            method, *arguments = json.loads(line)
            try:
                result = getattr(agent, method)(*arguments)
            except OSError as error:
                reply(error=[error.errno, error.strerror, error.filename])
            else:
                reply(result=result)


if __name__ == "__main__":
    main()
