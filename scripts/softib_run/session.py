# SPDX-License-Identifier: GPL-2.0
"""Runs a command in the first guest, with this process's streams and signals, until all end."""

import os
import queue
import select
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from enum import Enum, auto
from functools import partial
from typing import BinaryIO

from softib_run import plan, terminal
from softib_run.channel import FromGuest, ToGuest
from softib_run.machine import Machine

FORWARDED = (
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
)
TICK_SECONDS = 1
# A guest that has not been heard from for so many ticks hangs. Ticks stop while we are suspended.
SILENT_TICKS = 60
BOOT_TICKS = 300
INPUT_SIZE = 64 << 10


class Ending(Enum):
    REPORTED = auto()
    GONE = auto()
    SILENT = auto()
    TIMED_OUT = auto()


class Session:
    """Each guest has a thread that takes its messages, and leaves decisions to the main thread."""

    def __init__(
        self, machines: list[Machine], command: plan.Launch, capture: BinaryIO | None = None
    ) -> None:
        self.machines = machines
        self.capture_error: OSError | None = None
        self._channel = machines[0].channel
        self._command: plan.Launch | None = command
        """Until it has been started."""
        self._capture = capture
        self._terminals = terminal.shared_streams()
        self._tasks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._wants_input = threading.Semaphore(0)
        self._is_raw = threading.Event()
        self._ticks_left: dict[Machine, float] = dict.fromkeys(machines, BOOT_TICKS)
        self._running = set(machines)
        self._outcome: tuple[Ending, Machine] | None = None
        self._undo = ExitStack()

    def run(self, timeout: float | None = None) -> tuple[Ending, Machine]:
        """Also gives the guest that has ended the session.

        Until the command starts, a signal has its usual effect on this process.
        """
        deadline = time.monotonic() + (timeout or float("inf"))
        for machine in self.machines:
            _in_background(partial(self._receive, machine))
        self._start_if_prepared()
        next_tick = 0.0
        with self._undo:
            while not self._outcome:
                with suppress(queue.Empty):
                    self._tasks.get(timeout=TICK_SECONDS)()
                if (now := time.monotonic()) >= deadline:
                    return self._outcome or (Ending.TIMED_OUT, self.machines[0])
                if now >= next_tick:
                    next_tick = now + TICK_SECONDS
                    self._tick()
        return self._outcome

    def _tick(self) -> None:
        for machine in self._running:
            self._ticks_left[machine] -= 1
            if self._ticks_left[machine] < 0:
                self._outcome = self._outcome or (Ending.SILENT, machine)

    def _start_if_prepared(self) -> None:
        if self._command and all(machine.is_prepared for machine in self.machines):
            job = plan.Job(self._command, self._terminals, terminal.size())
            self._channel.send(ToGuest.RUN, plan.encode(job))
            self._command = None

    def _attach(self) -> None:
        for number in *FORWARDED, signal.SIGWINCH:
            if signal.getsignal(number) != signal.SIG_IGN:
                old = signal.signal(number, lambda n, _: self._tasks.put(partial(self._forward, n)))
                self._undo.callback(signal.signal, number, old)
        if self._terminals[0]:
            self._undo.enter_context(terminal.raw())
        self._is_raw.set()
        _in_background(self._send_input)

    def _forward(self, number: int) -> None:
        if number == signal.SIGWINCH:
            self._channel.send(ToGuest.RESIZE, plan.encode(terminal.size()))
        else:
            self._channel.send(ToGuest.SIGNAL, bytes([number]))

    def _retire(self, machine: Machine) -> None:
        """For a guest that has reported or gone. Only a peer may do so during the command."""
        first = self.machines[0]
        self._running.remove(machine)
        machine.qemu.kill()
        if not machine.report and (machine is first or not machine.qemu.has_shut_down):
            self._outcome = Ending.GONE, machine
        elif not self._running or (machine.report and machine.report.failure):
            self._outcome = Ending.REPORTED, machine
        for other in self._running:
            if machine is first:
                other.channel.send(ToGuest.STOP, b"")
            else:
                other.channel.send(ToGuest.GONE, bytes([self.machines.index(machine)]))

    def _pass_on(self, sender: Machine, kind: FromGuest, data: bytes) -> None:
        """This runs in the main thread, so that a stream's last message precedes GONE."""
        if (peer := self.machines[data[0]]) not in self._running:
            sender.channel.send(ToGuest.GONE, data[:1])
        elif kind is FromGuest.KILL:
            # Its log is taken first, since a warning there fails the run.
            peer.channel.send(ToGuest.STOP, b"")
        else:
            peer.channel.send(ToGuest.STREAM, bytes([self.machines.index(sender)]) + data[1:])

    def _receive(self, machine: Machine) -> None:
        try:
            for kind, data in machine.messages():
                # The guest has to wait while our own output is held up.
                self._ticks_left[machine] = float("inf")
                self._take(machine, kind, data)
                self._ticks_left[machine] = SILENT_TICKS
        finally:
            self._tasks.put(partial(self._retire, machine))

    def _take(self, machine: Machine, kind: FromGuest, data: bytes) -> None:
        match kind:
            case FromGuest.PREPARED:
                self._tasks.put(self._start_if_prepared)
            case FromGuest.STARTED:
                self._tasks.put(self._attach)
                self._is_raw.wait()
            case FromGuest.OUTPUT | FromGuest.ERRORS:
                self._write(kind, data)
            case FromGuest.CAPTURE if self._capture and not self.capture_error:
                try:
                    self._capture.write(data)
                    self._capture.flush()
                except OSError as error:
                    self.capture_error = error
            case FromGuest.WANTS_INPUT:
                self._wants_input.release()
            case FromGuest.STREAM | FromGuest.KILL:
                self._tasks.put(partial(self._pass_on, machine, kind, data))

    def _write(self, kind: FromGuest, data: bytes) -> None:
        stream = int(kind.value)
        try:
            while data:
                # Another process may have made the stream non-blocking.
                select.select([], [stream], [])
                data = data[os.write(stream, data[: select.PIPE_BUF]) :]
        except OSError:
            self._channel.send(ToGuest.CLOSED, kind.value)

    def _send_input(self) -> None:
        while self._wants_input.acquire():
            try:
                while not select.select([0], [], [])[0] or not terminal.is_in_foreground():
                    time.sleep(TICK_SECONDS)
                data = os.read(0, INPUT_SIZE)
            except OSError:
                data = b""
            self._channel.send(ToGuest.INPUT, data)


def _in_background(work: Callable[[], None]) -> None:
    threading.Thread(target=work, daemon=True).start()
