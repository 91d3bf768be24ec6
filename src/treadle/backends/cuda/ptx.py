"""Adjusts the PTX that LLVM writes, for the sake of NVIDIA's assembler."""

import re
from collections import Counter
from collections.abc import Callable

_STORE = re.compile(rb"^\t(st\.[\w.:]*?\.?[bu](8|16|32)) \t(\[[^\]]*\]), ([^;]*%[^;]*);$", re.M)
_REGISTER = re.compile(rb"%(rs|rd|r)\d+")
_WIDTHS = {b"rs": 16, b"r": 32, b"rd": 64}

_ATOMIC = re.compile(
    rb"^\tatom((?:\.relaxed|\.gpu)*\.global\.(?:add|min|max|and|or|xor)\.[\w.]+) \t(%\w+), ", re.M
)

_BOUND = re.compile(rb"^\.maxntid (\d+)\n(?!\.minnctapersm)", re.M)
# In a cubin, this introduces a function's number and its count of registers.
_REGISTER_COUNT = re.compile(rb"\x04\x2f\x08\x00....(....)", re.S)
_GROUP_REGISTERS = 65536

# The most bytes of parameters that a kernel can have: in any PTX, and from version 8.1 on.
_SMALL_PARAMETERS, PARAMETER_LIMIT = 4096, 32764
_PARAMETERS = re.compile(rb"\.entry [\w$]+\(([^)]*)\)")
_BEFORE_8_1 = re.compile(rb"^\.version (7\.\d|8\.0)$", re.M)


def with_explicit_truncations(ptx: bytes) -> bytes:
    """Put a `cvt` before each store of a register's low bits.

    If a float operation made the register, ptxas 13.0 would store its value as an integer.
    """

    def rewritten(store: re.Match[bytes]) -> bytes:
        bits, steps = int(store[2]), list[bytes]()

        def truncated(register: re.Match[bytes]) -> bytes:
            width, name = _WIDTHS[register[1]], b"low%d" % len(steps)
            if width <= bits:
                return register[0]
            declaration = b".reg .b%d %s;" % (max(bits, 16), name)
            steps.append(b"%s cvt.u%d.u%d %s, %s;" % (declaration, bits, width, name, register[0]))
            return name

        values = _REGISTER.sub(truncated, store[4])
        if not steps:
            return store[0]
        return b"\t{ %s %s %s, %s; }" % (b" ".join(steps), store[1], store[3], values)

    return _STORE.sub(rewritten, ptx)


def with_reductions(ptx: bytes) -> bytes:
    """Turn each `atom` whose old value is unused into a `red`, which sends nothing back.

    The assembler would do so itself, but not in code that is to be linked, as all of ours is.
    """
    mentions = Counter(re.findall(rb"%\w+", ptx)) if _ATOMIC.search(ptx) else {}
    return _ATOMIC.sub(lambda m: m[0] if mentions[m[2]] > 1 else b"\tred%s \t" % m[1], ptx)


def with_room_for_parameters(ptx: bytes) -> bytes:
    """Ask for PTX 8.1 only if the parameters need it, since it rules out drivers before 530."""
    sizes = (sum(map(int, re.findall(rb"\[(\d+)\]", each))) for each in _PARAMETERS.findall(ptx))
    return _BEFORE_8_1.sub(b".version 8.1", ptx) if max(sizes) > _SMALL_PARAMETERS else ptx


def registers_for(threads: int) -> int:
    """The most that each thread of a group can have. They go to four warps at a time, by eights."""
    return min(_GROUP_REGISTERS // (-(-threads // 128) * 128) // 8 * 8, 255)


def assembled(ptx: bytes, assemble: Callable[[bytes], bytes]) -> bytes:
    """A cubin, made with the bound on a large group only if the kernel needs it.

    Given the bound, the assembler spends all of one group's registers, leaving none for a second.
    """
    bound = _BOUND.search(ptx)
    if bound is not None and int(bound[1]) > 256:
        cubin = assemble(_BOUND.sub(b"", ptx))
        counts = [int.from_bytes(count, "little") for count in _REGISTER_COUNT.findall(cubin)]
        if counts and max(counts) <= registers_for(int(bound[1])):
            return cubin
    return assemble(ptx)
