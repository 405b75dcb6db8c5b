# SPDX-License-Identifier: GPL-2.0
"""Lists the places where the built module can panic, and fails on any that has no reason.

Clippy sees only our source, and not shifts or the panics within what that calls. But each panic
that the compiler could not rule out leaves its file and line in the module's data.
"""

import argparse
import linecache
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

from harness.workspace import built_module

# None is in softib's own source, and none should be.
REASONS = {
    "kernel/alloc/kvec.rs": "arithmetic and indices within a capacity that has been allocated",
    "core/src/ffi/c_str.rs": "the length of a string in memory, with or without its NUL",
    "core/src/iter/adapters/enumerate.rs": "counts what is in memory",
    "core/src/iter/traits/accum.rs": "the same, for filter().count()",
    "core/src/iter/traits/iterator.rs": "the same, for count()",
    "core/src/iter/adapters/zip.rs": "an index within two arrays",
    "core/src/iter/range.rs": "steps only to a value that is in the range",
    "core/src/num/mod.rs": "rounds up a packet, slot or table; parses too few digits to overflow",
    "core/src/slice/mod.rs": "the midpoint of a binary search",
    "core/src/str/iter.rs": "an offset within a string",
    "core/src/str/pattern.rs": "an offset within a string",
}

# A core::panic::Location: the address and length of the file's name, the line and the column.
LOCATION = struct.Struct("<QQII")


class Place(NamedTuple):
    file: str
    line: int


def places(module: Path) -> Iterator[Place]:
    with module.open("rb") as stream:
        elf = ELFFile(stream)
        symbols = elf.get_section_by_name(".symtab")
        for relocations in elf.iter_sections("SHT_RELA"):
            section = elf.get_section(relocations["sh_info"])
            if not section.name.startswith((".rodata", ".data")):
                continue
            data = section.data() + bytes(LOCATION.size)
            for pointer in relocations.iter_relocations():
                target = symbols.get_symbol(pointer["r_info_sym"])
                if target["st_shndx"] == "SHN_UNDEF":
                    continue
                _, length, line, _ = LOCATION.unpack_from(data, pointer["r_offset"])
                start = target["st_value"] + pointer["r_addend"]
                name = elf.get_section(target["st_shndx"]).data()[start : start + length]
                if name.endswith(b".rs"):
                    yield Place(name.decode(), line)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("module", nargs="?", type=Path, default=built_module("stock"))
    found = sorted(set(places(parser.parse_args().module)))
    if not found:
        sys.exit("No place was found, not even in the libraries: has Location changed its layout?")

    for file, reason in REASONS.items():
        if lines := [str(place.line) for place in found if place.file.endswith(file)]:
            print(f"{file}:{','.join(lines)}: {reason}")
    unexplained = [place for place in found if not place.file.endswith(tuple(REASONS))]
    for file, line in unexplained:
        print(f"{file}:{line}: error: can panic: {linecache.getline(file, line).strip()}")
    return int(bool(unexplained))


if __name__ == "__main__":
    sys.exit(main())
