# SPDX-License-Identifier: GPL-2.0
"""Joins the guest's command to this process's streams and signals, and waits for its end."""

import json
import os
import queue
import select
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from enum import Enum, auto
from typing import Any, BinaryIO

from softib_run import terminal
from softib_run.channel import Channel, FromGuest, ToGuest
from softib_run.plan import Json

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
# The plan takes a while to arrive, and make warns of files from the future.
CLOCK_LEAD_NS = 50_000_000
INPUT_SIZE = 64 << 10


class Ending(Enum):
    REPORTED = auto()
    GONE = auto()
    SILENT = auto()
    TIMED_OUT = auto()


class Session:
    def __init__(self, channel: Channel, plan: Json, capture: BinaryIO | None) -> None:
        self.report: Json = {}
        self.capture_error: OSError | None = None
        self._channel = channel
        self._plan = plan
        self._capture = capture
        self._terminals = terminal.shared_streams()
        # For the main thread: a signal's number, FromGuest.STARTED, or an ending.
        self._events: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._wants_input = threading.Semaphore(0)
        self._is_raw = threading.Event()
        self._ticks_left: float = BOOT_TICKS

    def run(self, timeout: float | None) -> Ending:
        """Until the command starts, a signal has its usual effect on this process."""
        deadline = time.monotonic() + (timeout or float("inf"))
        _in_background(self._receive)
        with ExitStack() as undo:
            while time.monotonic() < deadline:
                try:
                    event = self._events.get(timeout=TICK_SECONDS)
                except queue.Empty:
                    self._ticks_left -= 1
                    event = Ending.SILENT if self._ticks_left < 0 else None
                if isinstance(event, Ending):
                    return event
                if event is FromGuest.STARTED:
                    self._attach(undo)
                elif event == signal.SIGWINCH:
                    self._channel.send(ToGuest.RESIZE, json.dumps(terminal.size()).encode())
                elif event:
                    self._channel.send(ToGuest.SIGNAL, bytes([event]))
        return Ending.TIMED_OUT

    def _attach(self, undo: ExitStack) -> None:
        for number in *FORWARDED, signal.SIGWINCH:
            if signal.getsignal(number) != signal.SIG_IGN:
                old = signal.signal(number, lambda number, _: self._events.put(number))
                undo.callback(signal.signal, number, old)
        if self._terminals[0]:
            undo.enter_context(terminal.raw())
        self._is_raw.set()
        _in_background(self._send_input)

    def _receive(self) -> None:
        ending = Ending.GONE
        try:
            for kind, data in self._channel:
                # The guest has to wait while our own output is held up.
                self._ticks_left = float("inf")
                self._take(kind, data)
                self._ticks_left = SILENT_TICKS
                if kind is FromGuest.ENDED:
                    ending = Ending.REPORTED
                    break
        finally:
            self._events.put(ending)

    def _take(self, kind: FromGuest, data: bytes) -> None:
        match kind:
            case FromGuest.READY:
                now = time.time_ns() + CLOCK_LEAD_NS
                rest = {"time": now, "terminals": self._terminals, "size": terminal.size()}
                self._channel.send(ToGuest.PLAN, json.dumps(self._plan | rest).encode())
            case FromGuest.STARTED:
                self._events.put(kind)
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
            case FromGuest.ENDED:
                self.report = json.loads(data)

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
