"""Point a loaded library's calls at other functions, on 64-bit Linux.

A library calls another's function through a slot that the loader fills with its address. This
fills the slot again, in this process's memory only. It reads the ELF file with no help from a
package, as a backend's own Python need have none.
"""

import ctypes
import mmap
import os
import struct
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian
HEADER = struct.Struct("<18xH20xQ12xH")  # machine, where the sections are listed, their number
SECTION = struct.Struct("<4xI16xQQI20x")  # type, offset, size, the section that it refers to
RELOCATION = struct.Struct("<QII8x")  # slot, type, symbol
SYMBOL = struct.Struct("<I20x")  # where its name starts
SHT_RELA = 4
SLOT_TYPES = {62: (6, 7), 183: (1025, 1026)}  # GLOB_DAT and JUMP_SLOT, on x86-64 and AArch64
RTLD_DI_LINKMAP = 2


class Slots:
    """A loaded library's slots for some functions. It has none if that file is not loaded."""

    def __init__(self, file: Path, names: Collection[str]):
        self._process = ctypes.CDLL(None)
        self._names: dict[int, str] = {}  # by address
        link_map = ctypes.POINTER(ctypes.c_size_t)()  # it starts with where the library was loaded
        with suppress(OSError, AttributeError):
            handle = ctypes.c_void_p(ctypes.CDLL(str(file), os.RTLD_NOLOAD)._handle)
            if not self._process.dlinfo(handle, RTLD_DI_LINKMAP, ctypes.byref(link_map)):
                self._names = {link_map[0] + at: n for at, n in slots_in(file, names).items()}

    def function(self, name: str) -> ctypes.c_void_p | None:
        """What the library calls now by that name."""
        slots = (ctypes.c_void_p.from_address(at) for at, n in self._names.items() if n == name)
        return next(slots, None)

    def fill(self, functions: Mapping[str, Any]) -> None:
        """Have the library call these C functions: all of them, or else none."""
        for address in self._names:  # a hardened build makes its slots read-only
            page = ctypes.c_void_p(address - address % mmap.PAGESIZE)
            size, access = ctypes.c_size_t(mmap.PAGESIZE), mmap.PROT_READ | mmap.PROT_WRITE
            if self._process.mprotect(page, size, access):
                raise OSError("The library's slots cannot be written.")
        for address, name in self._names.items():
            target = ctypes.cast(functions[name], ctypes.c_void_p)
            ctypes.c_void_p.from_address(address).value = target.value


def slots_in(file: Path, names: Collection[str]) -> dict[int, str]:
    """The slots for these functions, by their distance from where the library is loaded."""
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as elf:
        if elf[: len(MAGIC)] != MAGIC:
            return {}
        machine, listed, count = HEADER.unpack_from(elf)
        sections = [SECTION.unpack_from(elf, listed + n * SECTION.size) for n in range(count)]
        found = {}
        for _, offset, size, link in (section for section in sections if section[0] == SHT_RELA):
            _, symbols, _, strings = sections[link]
            for slot, kind, symbol in RELOCATION.iter_unpack(elf[offset : offset + size]):
                if kind in SLOT_TYPES.get(machine, ()):
                    (start,) = SYMBOL.unpack_from(elf, symbols + symbol * SYMBOL.size)
                    start += sections[strings][1]
                    found[slot] = os.fsdecode(elf[start : elf.find(b"\0", start)])
    return {slot: name for slot, name in found.items() if name in names}


def file_of(function: Any) -> Path:
    """The library that a C function is in, by the loader's account."""
    info = (ctypes.c_char_p * 4)()  # a Dl_info: four pointers, the first to the file's name
    ctypes.CDLL(None).dladdr(ctypes.cast(function, ctypes.c_void_p), info)
    return Path(os.fsdecode(info[0] or b"unknown"))
