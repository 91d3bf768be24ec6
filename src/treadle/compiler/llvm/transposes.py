"""Routines that copy between the lanes' rows and a buffer in which each column is one vector.

A block is 16 bytes of each of a few rows. Zipping its vectors rotates the bits of each element's
position, so a few rounds of that transpose it, all within 128-bit halves of registers.
"""

import contextlib
from collections.abc import Iterator

from treadle.compiler.llvm.writer import Register, Writer

_BLOCK_BYTES, _MOST_ROWS = 16, 8
_BUFFER, _ROWS = Register("ptr", "%buffer"), Register("ptr", "%rows")
_PITCH, _COUNT = Register("i64", "%pitch"), Register("i64", "%count")
# Floats have the better shuffles, and moving one changes no bit.
_ELEMENTS = {1: "i8", 2: "i16", 4: "float", 8: "double"}


def routine(module: Writer, inwards: bool, size: int, lanes: int) -> str:
    """The name of one that takes the buffer, lane 0's row, the rows' pitch, and a column count."""
    name = f"transpose_{'in' if inwards else 'out'}_{size}x{lanes}"
    header = f"define internal void @{name}({_BUFFER}, {_ROWS}, {_PITCH}, {_COUNT})"
    if writer := module.new_routine(header):
        _Transpose(writer, inwards, size, lanes).write()
    return name


class _Transpose:
    def __init__(self, writer: Writer, inwards: bool, size: int, lanes: int) -> None:
        self._w, self._inwards, self._size, self._lanes = writer, inwards, size, lanes
        self._columns = _BLOCK_BYTES // size
        self._rows = min(self._columns, lanes, _MOST_ROWS)  # in each half of a register
        self._halves = 2 if self._rows == self._columns and 2 * self._rows <= min(lanes, 8) else 1

    def write(self) -> None:
        w, lanes = self._w, Register("i64", str(self._lanes))
        last = w.binary("sub", _COUNT, self._columns)
        w.proceed_if(w.compare("icmp sge", last, 0), "narrow", likely=True)
        with self._loop(lanes, self._rows * self._halves) as lane:
            rows = [self._row(w.binary("add", lane, n)) for n in range(self._rows * self._halves)]
            with self._loop(_COUNT, self._columns) as column:
                column = w.intrinsic("umin", column, last)  # The last block may overlap another.
                starts = [w.offset(row, w.binary("mul", column, self._size)) for row in rows]
                (self._block_in if self._inwards else self._block_out)(
                    starts, self._cell(column, lane)
                )
        w.end("ret void")
        w.start("narrow")
        with self._loop(lanes, 1) as lane, self._loop(_COUNT, 1) as column:
            element = w.offset(self._row(lane), w.binary("mul", column, self._size))
            source, target = (element, self._cell(column, lane))[:: 1 if self._inwards else -1]
            self._store(self._load(source, 1), target)
        w.end("ret void")

    @contextlib.contextmanager
    def _loop(self, stop: Register, step: int) -> Iterator[Register]:
        w = self._w
        counter, again = w.slot("i64"), w.label("again")
        w.store(counter, "0")
        w.start(again)
        yield (current := w.load(counter))
        w.store(counter, following := w.binary("add", current, step))
        w.proceed_if(w.compare("icmp sge", following, stop), again)

    def _row(self, lane: Register) -> Register:
        return self._w.offset(_ROWS, self._w.binary("mul", lane, _PITCH))

    def _cell(self, column: Register, lane: Register) -> Register:
        w = self._w
        position = w.binary("add", w.binary("mul", column, self._lanes), lane)
        return w.offset(_BUFFER, w.binary("mul", position, self._size))

    def _load(self, pointer: Register, count: int) -> Register:
        type = f"<{count} x {_ELEMENTS[self._size]}>"
        return self._w.value(type, f"load {type}, {pointer}, align 1")

    def _store(self, vector: Register, pointer: Register) -> None:
        self._w.do(f"store {vector}, {pointer}, align 1")

    def _column(self, cell: Register, number: int) -> Register:
        return self._w.offset(cell, number * self._lanes * self._size)

    def _block_in(self, starts: list[Register], cell: Register) -> None:
        w, height = self._w, self._rows * self._halves
        rows = [self._load(start, self._columns) for start in starts]
        vectors = [w.concatenate(rows[n :: self._rows]) for n in range(self._rows)]
        columns = (c for v in self._zipped(vectors, self._rows) for c in w.pieces(v, height))
        for number, column in enumerate(columns):
            self._store(column, self._column(cell, number))

    def _block_out(self, starts: list[Register], cell: Register) -> None:
        w, height, share = self._w, self._rows * self._halves, self._columns // self._rows
        columns = [self._load(self._column(cell, n), height) for n in range(self._columns)]
        vectors = [w.concatenate(columns[n : n + share]) for n in range(0, self._columns, share)]
        for number, vector in enumerate(self._zipped(vectors, self._columns)):
            pairs = zip(w.pieces(vector, self._columns), starts[number :: self._rows], strict=True)
            for row, start in pairs:
                self._store(row, start)

    def _zipped(self, vectors: list[Register], factor: int) -> list[Register]:
        """After as many rounds as `factor` has twos."""
        length, middle = self._columns, len(vectors) // 2
        orders = [
            [
                (second * self._halves + half) * length + start + n
                for half in range(self._halves)
                for n in range(length // 2)
                for second in (0, 1)
            ]
            for start in (0, length // 2)
        ]
        for _ in range(factor.bit_length() - 1):
            pairs = zip(vectors[:middle], vectors[middle:], strict=True)
            vectors = [self._w.shuffle(*pair, order) for pair in pairs for order in orders]
        return vectors
