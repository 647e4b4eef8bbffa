"""The one edit to a shared library that patchelf cannot make."""

from __future__ import annotations

import mmap
import struct
from pathlib import Path

_SHT_DYNSYM = 11
_STB_WEAK = 2
_STB_GNU_UNIQUE = 10
_SYMBOL_SIZE = 24
_SYMBOL_INFO = 4


def weaken_unique_symbols(library: Path) -> None:
    """Makes the GNU-unique symbols of a 64-bit little-endian library ordinary weak ones.

    The loader merges unique symbols across the whole process, whatever the sonames. Two copies of
    libstdc++ then share some of their locale facets' ids and not others, and the second copy
    crashes when it first prints a number.
    """
    with open(library, "r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        (table,) = struct.unpack_from("<Q", data, 0x28)
        entry_size, count = struct.unpack_from("<HH", data, 0x3A)
        for header in range(table, table + count * entry_size, entry_size):
            _, kind, _, _, start, size = struct.unpack_from("<IIQQQQ", data, header)
            if kind != _SHT_DYNSYM:
                continue
            for info in range(start + _SYMBOL_INFO, start + size, _SYMBOL_SIZE):
                if data[info] >> 4 == _STB_GNU_UNIQUE:
                    data[info] = _STB_WEAK << 4 | data[info] & 0xF
