# SPDX-License-Identifier: GPL-2.0
"""A booted guest: its commands, its files and its kernel log."""

import json
import re
import shlex
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

from harness.kernel_log import NVMET_LOCK_CYCLE
from harness.machine import USUAL, Machine, Options
from harness.waiting import HANG_SECONDS, wait_until
from harness.workspace import Workspace
from softib_run.kernel_log import Record

# A string is a line for `sh -e`; a sequence is an argument vector.
type Command = str | Sequence[object]

_NEEDS_SHELL = re.compile(r"[|&;<>()$`*?\n]|^\w+=")


class GuestLostError(Exception):
    """The guest has crashed or stopped answering."""


class CommandError(Exception):
    """A command has ended with a status other than zero."""


@dataclass(frozen=True)
class Result:
    status: int
    """The exit status, or minus the number of the fatal signal."""
    output: str
    """Standard output and standard error together."""


class Process:
    """A command that runs in a guest, in a process group of its own."""

    def __init__(self, guest: "Guest", pid: int, description: str) -> None:
        self.guest = guest
        self.pid = pid
        self.description = description
        self.output = ""
        """The output as of the last `poll` or `wait`."""
        self._result: Result | None = None

    def poll(self, seconds: float = 0) -> Result | None:
        """The result, or None if the process still runs after `seconds`."""
        if self._result is None:
            status, self.output = self.guest.request("wait", self.pid, seconds, patience=seconds)
            if status is not None:
                self._result = Result(status, self.output)
                self.guest.processes.remove(self)
                self.guest.note(f"[{self.pid}] status {status}\n{self.output}".rstrip())
        return self._result

    def wait(self, timeout: float = HANG_SECONDS, check: bool = True) -> Result:
        """Raises TimeoutError on a hang and, with `check`, CommandError on a failure."""
        # By the host's clock: that of a guest which counts instructions races while it is idle.
        deadline = time.monotonic() + timeout
        result = self.poll(timeout)
        while result is None and (left := deadline - time.monotonic()) > 0:
            result = self.poll(left)
        if result is None:
            raise TimeoutError(f"`{self.description}` hangs after {timeout:.0f} s:\n{self.output}")
        if check and result.status != 0:
            raise CommandError(f"`{self.description}` ended with {result.status}:\n{result.output}")
        return result

    def require_running(self) -> None:
        if result := self.poll():
            raise CommandError(
                f"`{self.description}` ended early with {result.status}:\n{result.output}"
            )

    def wait_for_output(self, text: str, timeout: float = HANG_SECONDS) -> None:
        """Waits until the process has written (and flushed) `text`."""

        def has_written() -> bool:
            if self.poll() and text not in self.output:
                self.require_running()
            return text in self.output

        wait_until(has_written, f"{text!r} from `{self.description}`", timeout)

    def kill(self, number: signal.Signals = signal.SIGKILL) -> None:
        """Signals the process and its children, without waiting."""
        if self._result is None:
            self.guest.request("kill", self.pid, number)


class Guest:
    """Boots a guest with the RDMA core loaded, and no driver.

    /tmp (the working folder) and /run are writable. The checkout is at /src, read-only. Every
    command and its output goes to the file `transcript`.
    """

    def __init__(
        self,
        workspace: Workspace,
        name: str = "guest",
        cabled_to: "Guest | None" = None,
        options: Options = USUAL,
    ) -> None:
        self.workspace = workspace
        self.transcript = workspace.logs / f"{name}.log"
        self.processes: list[Process] = []
        """Those not yet seen to end."""
        self.alive = True
        self.has_lost_lockdep = False
        """lockdep turns itself off after its first report, even one that is excused."""
        self._records: list[Record] = []
        self._expected: list[str] = []
        other = cabled_to.machine if cabled_to else None
        self.machine: Machine = Machine(workspace, name, other, options)
        self._replies = self.machine.agent.makefile("rb")
        self._receive(HANG_SECONDS)
        if not options.system:
            self.request("prepend_path", str(workspace.programs))
            self.run("modprobe -a configfs ib_uverbs rdma_ucm veth")
            self.take_complaints()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self.alive = False
        self.machine.stop()
        self._replies.close()
        self.machine.agent.close()

    def start(self, command: Command, netns: str | None = None) -> Process:
        """Starts a command in the background, in a namespace made by `ip netns add`.

        /sys stays that of the initial namespace, where every RDMA device shows.
        """
        if isinstance(command, str):
            argv = ["sh", "-ec", command] if _NEEDS_SHELL.search(command) else shlex.split(command)
        else:
            argv = [str(word) for word in command]
            command = shlex.join(argv)
        process = Process(self, self.request("start", argv, netns), command)
        self.processes.append(process)
        self.note(f"[{process.pid}] {netns or ''}$ {command}")
        return process

    def run(
        self,
        command: Command,
        netns: str | None = None,
        timeout: float = HANG_SECONDS,
        check: bool = True,
    ) -> Result:
        """`start`, then `Process.wait`."""
        return self.start(command, netns).wait(timeout, check)

    @contextmanager
    def finally_run(self, command: Command, netns: str | None = None) -> Iterator[None]:
        """Runs a command when the block ends, for what the cleanup after a test does not undo."""
        try:
            yield
        finally:
            if self.alive:
                self.run(command, netns)

    def read_bytes(self, path: str) -> bytes:
        """Like the three below, starts no process, and raises the guest's OSError."""
        return str(self.request("read", path)).encode("latin-1")

    def read(self, path: str) -> str:
        """A file's text, without the white space around it."""
        return self.read_bytes(path).decode().strip()

    def write(self, path: str, data: str | bytes) -> None:
        raw = data.encode() if isinstance(data, str) else data
        self.request("write", path, raw.decode("latin-1"))

    def list_folder(self, path: str) -> list[str]:
        return list(self.request("list_folder", path))

    def read_fifo(self, path: str, seconds: float = 0) -> bytes:
        """What has arrived within `seconds`. The first call makes the FIFO, and holds it open."""
        return str(self.request("read_fifo", path, seconds, patience=seconds)).encode("latin-1")

    def kernel_log(self) -> list[str]:
        """The kernel's messages of every level since the test began."""
        for record in map(Record.parse, self.request("new_kernel_records")):
            self._records.append(record)
            self.note(f"kernel: {record.text}")
        return [record.text for record in self._records]

    def allow_complaint(self, pattern: str) -> None:
        """Lets this test pass despite kernel warnings that match a regular expression."""
        self._expected.append(pattern)

    def take_complaints(self) -> list[str]:
        """Returns the kernel's unexpected warnings, and starts the log afresh."""
        self.kernel_log()
        records, self._records = self._records, []
        expected, self._expected = self._expected, []
        text = "\n".join(record.text for record in records if record.is_complaint)
        text, cycles = NVMET_LOCK_CYCLE.subn("", text)
        self.has_lost_lockdep |= cycles > 0
        lines = filter(None, text.splitlines())
        return [line for line in lines if not any(re.search(each, line) for each in expected)]

    def note(self, text: str) -> None:
        with self.transcript.open("a") as transcript:
            print(text, file=transcript)

    def request(self, method: str, *arguments: object, patience: float = 0) -> Any:
        """Calls a method of inside/agent.py that may take `patience` seconds on purpose."""
        if not self.alive:
            raise GuestLostError("the guest is gone")
        try:
            self.machine.agent.sendall(json.dumps([method, *arguments]).encode() + b"\n")
        except OSError:
            raise self._lost() from None
        return self._receive(patience + HANG_SECONDS)

    def _receive(self, timeout: float) -> Any:
        self.machine.agent.settimeout(timeout)
        try:
            reply = json.loads(self._replies.readline())
        except (OSError, ValueError):
            raise self._lost() from None
        if "error" in reply:
            raise OSError(*reply["error"])
        return reply["result"]

    def _lost(self) -> GuestLostError:
        self.stop()
        return GuestLostError(f"the guest crashed or hangs:\n{self.machine.console_tail()}")
