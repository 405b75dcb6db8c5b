# SPDX-License-Identifier: GPL-2.0
"""The messages of the guest's virtio port. rust/guest/port.rs is the other end."""

import contextlib
import queue
import socket
import struct
import threading
from collections.abc import Iterator
from enum import Enum

_HEADER = struct.Struct(">cI")


class FromGuest(Enum):
    READY = b"R"
    """It has booted, and waits for its plan."""
    ALIVE = b"A"
    PREPARED = b"D"
    """It has followed its plan, and waits to run a command or to stop."""
    STARTED = b"S"
    """The command runs."""
    OUTPUT = b"1"
    ERRORS = b"2"
    CAPTURE = b"C"
    WANTS_INPUT = b"W"
    STREAM = b"T"
    """For the guest whose number is the first byte. See rust/guest/streams.rs."""
    KILL = b"O"
    """The guest with this number is to lose its power."""
    ENDED = b"E"
    """It has the report."""


class ToGuest(Enum):
    PLAN = b"P"
    RUN = b"J"
    STOP = b"Q"
    STREAM = b"T"
    """From the guest whose number is the first byte."""
    GONE = b"G"
    """The guest with this number has."""
    INPUT = b"0"
    """An empty one ends the input."""
    SIGNAL = b"K"
    RESIZE = b"Z"
    CLOSED = b"X"
    """Nobody reads the stream with this letter any more."""


class Channel:
    def __init__(self, port: socket.socket) -> None:
        self._port = port
        self._outgoing: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._write, daemon=True).start()

    def send(self, kind: ToGuest, data: bytes) -> None:
        """It never waits, so that a guest which hangs cannot hold up its own diagnosis."""
        self._outgoing.put(_HEADER.pack(kind.value, len(data)) + data)

    def close(self) -> None:
        self._outgoing.put(b"")

    def _write(self) -> None:
        with self._port:
            for message in iter(self._outgoing.get, b""):
                # Whoever receives finds out if the guest has gone.
                with contextlib.suppress(OSError):
                    self._port.sendall(message)

    def __iter__(self) -> Iterator[tuple[FromGuest, bytes]]:
        """Until QEMU has gone."""
        with self._port.makefile("rb") as stream, contextlib.suppress(ConnectionResetError):
            while len(header := stream.read(_HEADER.size)) == _HEADER.size:
                kind, length = _HEADER.unpack(header)
                if len(data := stream.read(length)) == length:
                    yield FromGuest(kind), data
