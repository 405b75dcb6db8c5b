# SPDX-License-Identifier: GPL-2.0
"""The messages of the guest's virtio port. rust/guest/port.rs is the other end."""

import contextlib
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
    STARTED = b"S"
    """The command runs."""
    OUTPUT = b"1"
    ERRORS = b"2"
    CAPTURE = b"C"
    WANTS_INPUT = b"W"
    ENDED = b"E"
    """It has the report."""


class ToGuest(Enum):
    PLAN = b"P"
    INPUT = b"0"
    """An empty one ends the input."""
    SIGNAL = b"K"
    RESIZE = b"Z"
    CLOSED = b"X"
    """Nobody reads the stream with this letter any more."""


class Channel:
    def __init__(self, port: socket.socket) -> None:
        self._port = port
        self._sending = threading.Lock()

    def send(self, kind: ToGuest, data: bytes) -> None:
        """Whoever receives finds out if the guest has gone."""
        with self._sending, contextlib.suppress(OSError):
            self._port.sendall(_HEADER.pack(kind.value, len(data)) + data)

    def __iter__(self) -> Iterator[tuple[FromGuest, bytes]]:
        """Until QEMU has gone."""
        with self._port.makefile("rb") as stream, contextlib.suppress(ConnectionResetError):
            while len(header := stream.read(_HEADER.size)) == _HEADER.size:
                kind, length = _HEADER.unpack(header)
                if len(data := stream.read(length)) == length:
                    yield FromGuest(kind), data
