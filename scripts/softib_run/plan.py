# SPDX-License-Identifier: GPL-2.0
"""What a guest is to do, as rust/guest/plan.rs reads it."""

import dataclasses
import json
import os
import resource
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class User:
    uid: int
    gid: int
    groups: Sequence[int] = ()


ROOT = User(0, 0)


@dataclass(frozen=True)
class Settings:
    umask: int
    max_files: int
    max_stack: int

    @classmethod
    def own(cls) -> "Settings":
        umask = os.umask(0)
        os.umask(umask)
        kinds = resource.RLIMIT_NOFILE, resource.RLIMIT_STACK
        # Python has -1 for no limit.
        return cls(umask, *(resource.getrlimit(kind)[0] % 2**64 for kind in kinds))


@dataclass(frozen=True)
class Launch:
    argv: Sequence[str]
    environment: Mapping[str, str]
    folder: Path = Path("/")
    user: User = ROOT
    node: str | None = None
    settings: Settings | None = None


@dataclass(frozen=True)
class Run:
    command: Launch
    input: str = ""


@dataclass(frozen=True)
class Await:
    """Until a file of a node starts with the text."""

    node: str
    file: str
    text: str


@dataclass(frozen=True)
class Write:
    """To a file of configfs, whose folder is made if need be."""

    attribute: str
    text: str


@dataclass(frozen=True)
class Remove:
    """A folder of configfs, with the folders in it."""

    item: str


Step = Run | Await | Write | Remove


@dataclass(frozen=True)
class Service:
    """A softibctl that holds a capture, a rule or a check, once it has printed its banner."""

    command: Launch
    banner: str
    is_capture: bool


@dataclass(frozen=True)
class Peer:
    name: str
    index: int
    may_be_killed: bool


@dataclass(frozen=True)
class Plan:
    steps: Sequence[Step]
    files: Mapping[str, str] = field(default_factory=dict)
    links: Mapping[str, str | Path] = field(default_factory=dict)
    folders: Mapping[str, int] = field(default_factory=dict)
    """Each has the id of its owner."""
    shares: Mapping[str, Path] = field(default_factory=dict)
    """Where each tag is mounted."""
    nodes: Sequence[str] = ()
    peers: Sequence[Peer] = ()
    services: Sequence[Service] = ()
    has_heartbeat: bool = True
    time: int = 0
    """In nanoseconds since the epoch. It is filled in once the guest has booted."""


@dataclass(frozen=True)
class Size:
    rows: int
    columns: int


@dataclass(frozen=True)
class Job:
    command: Launch
    terminals: Sequence[bool]
    size: Size


def _plain(value: object) -> object:
    if dataclasses.is_dataclass(value):
        return {each.name: _plain(getattr(value, each.name)) for each in dataclasses.fields(value)}
    if isinstance(value, str | Path):
        # Latin-1 carries any byte through JSON.
        return os.fsencode(value).decode("latin-1")
    if isinstance(value, Mapping):
        return _plain(list(value.items()))
    return [_plain(each) for each in value] if isinstance(value, Sequence) else value


def encode(value: Plan | Job | Size) -> bytes:
    return json.dumps(_plain(value)).encode()
