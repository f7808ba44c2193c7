"""A linker for the object files of x86-64 Linux, so that a worker need not load LLVM.

LLVM takes 40 MiB of memory, 160 MiB of address space, and up to half a second from a cold disk.
Kernels use the large code model, in which every reference is a whole address.
"""

import ctypes
import mmap
import struct
from typing import NamedTuple

_MAGIC, _X86_64 = b"\x7fELF\x02\x01", 62
_SYMBOLS, _RELOCATIONS, _PROGRAM_BITS, _UNWIND_TABLES = 2, 4, 1, 0x70000001
_WRITABLE, _ALLOCATED = 1, 2
_ABSOLUTE_ADDRESS = 1

_mapped: list[mmap.mmap] = []


class _Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    target: int
    alignment: int


def link(image: bytes, entry: str) -> int | None:
    """Maps the code, and returns the address of `entry`. None if the file needs a real linker."""
    machine, table, count = struct.unpack_from("<18xH20xQ12xH", image)
    if not image.startswith(_MAGIC) or machine != _X86_64:
        return None
    headers = struct.iter_unpack("<4xIQ8xQQIIQ8x", image[table : table + 64 * count])
    sections = [_Section(*fields) for fields in headers]
    contents = [image[one.offset : one.offset + one.size] for one in sections]

    places, end = {}, 0
    for number, section in enumerate(sections):
        if section.flags & _ALLOCATED and section.kind != _UNWIND_TABLES:
            if section.flags & _WRITABLE or section.kind != _PROGRAM_BITS:
                return None
            places[number] = end + -end % max(section.alignment, 1)
            end = places[number] + section.size
    memory = mmap.mmap(-1, end, mmap.MAP_PRIVATE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for number, place in places.items():
        memory[place : place + sections[number].size] = contents[number]

    (symbols,) = (number for number, one in enumerate(sections) if one.kind == _SYMBOLS)
    strings, names, addresses = contents[sections[symbols].link], [], []
    for text, home, value in struct.iter_unpack("<I2xHQ8x", contents[symbols]):
        names.append(strings[text : strings.index(0, text)].decode())
        addresses.append(start + places[home] + value if home in places else _find(names[-1]))

    for section, content in zip(sections, contents, strict=True):
        if section.kind == _RELOCATIONS and section.target in places:
            for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", content):
                if kind != _ABSOLUTE_ADDRESS or (address := addresses[symbol]) is None:
                    return None
                struct.pack_into("<Q", memory, places[section.target] + offset, address + addend)

    protect = ctypes.pythonapi["mprotect"]
    if protect(ctypes.c_void_p(start), ctypes.c_size_t(end), mmap.PROT_READ | mmap.PROT_EXEC):
        # LLVM would be refused too, and would hand out code that crashes the process.
        raise PermissionError(
            "this process may not make memory executable, which spark_dist's kernels need. "
            "Look for SELinux's deny_execmem, or systemd's MemoryDenyWriteExecute."
        )
    _mapped.append(memory)
    return addresses[names.index(entry)]


def _find(name: str) -> int | None:
    """The address of a symbol of this process."""
    try:
        return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value
    except AttributeError:
        return None
