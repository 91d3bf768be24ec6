"""Loads and stores for a vector of items: contiguous where possible, else gathers and scatters.

A switched-off lane may hold any address. It is either masked out, or given the address of a
lane that is on; there always is one.
"""

from treadle.compiler.llvm.masks import Masks
from treadle.compiler.llvm.writer import Register, Writer, listed, mangled, vector_type
from treadle.tuples import NamedTuple

LINE_BYTES = 64  # of the cache
_ITERATIONS_AHEAD = 4
# The most that one lane loads at once, and the widest lane stride at which shuffles beat that.
_LANE_BYTES, _SHUFFLED_ELEMENTS = 16, 8
_PAGE_BYTES = 4096  # on any system, at least


class Simd(NamedTuple):
    """What a processor's vector unit offers."""

    register_bits: int
    mask_registers: bool
    fast_gather: bool
    converts_int64: bool = True  # to float64


class Place(NamedTuple):
    """Lane k's element lies at `base + step * k`, `base + pitch * k` or `base + offsets[k]`."""

    base: Register
    step: int | None
    offsets: Register | None
    element: str
    size: int
    alignment: int
    pitch: Register | None = None  # only if all lanes are on
    base_is_readable: bool = False  # whether an offset of zero is in bounds too
    is_private: bool = False  # whether switched-off lanes have elements too, of this thread's own


class VectorMemory:
    def __init__(self, writer: Writer, masks: Masks, lanes: int, simd: Simd) -> None:
        self.writer, self.masks, self.lanes, self.simd = writer, masks, lanes, simd
        # Offsets that have been taken apart since the last branch or change of mask.
        self.lane_offsets: dict[tuple[Register, bool], list[Register]] = {}
        self.in_tail = False  # whether some lane is known to be off
        self.ends_row = False  # whether the code runs once in a row at most
        self.is_cold = False  # whether the code had better be short than fast

    def load(self, place: Place, count: int) -> list[Register]:
        """`count` consecutive elements for each lane."""
        if count == 1 and place.step in (place.size, -place.size):
            return [self._load_contiguous(place)]
        w, total = self.writer, count * place.size
        if self._calls_out(place):
            places = (
                place._replace(base=w.offset(place.base, n * place.size)) for n in range(count)
            )
            return [self._call(each) for each in places]
        if stride := self._shuffled_stride(place, count):
            return self._load_interleaved(place, count, stride)
        if count & (count - 1) or total > _LANE_BYTES:
            part = min(1 << count.bit_length() - 1, _LANE_BYTES // place.size)
            rest = place._replace(base=w.offset(place.base, part * place.size))
            return self.load(place, part) + self.load(rest, count - part)
        if self.simd.fast_gather and total in (4, 8):
            element = place.element if count == 1 else f"i{8 * total}"
            type = vector_type(element, self.lanes)
            arguments = (
                _aligned(self._pointers(place), place),
                self._active_bits(),
                Register(type, "zeroinitializer"),
            )
            name = f"llvm.masked.gather.{mangled(type)}.v{self.lanes}p0"
            together = w.call(type, name, *arguments)
        else:
            together = self._load_each_lane(place, count)
        together = w.cast("bitcast", together, vector_type(place.element, count * self.lanes))
        if count == 1:
            return [together]
        return [
            w.shuffle(together, None, range(n, count * self.lanes, count)) for n in range(count)
        ]

    def _calls_out(self, place: Place) -> bool:
        return (
            self.is_cold
            and place.base.type == "ptr"
            and not (self.simd.fast_gather and place.size >= 4)
        )

    def _call(self, place: Place, *stored: Register) -> Register:
        """Gather or scatter by a routine, so that the code for each lane is there only once."""
        w, offsets = self.writer, self.offsets(place)
        given = (place.base, offsets, self.masks.active, *stored)
        base, lanes, mask, *values = parameters = [
            Register(r.type, f"%p{n}") for n, r in enumerate(given)
        ]
        type = "void" if stored else vector_type(place.element, self.lanes)
        kind = "scatter" if stored else "gather"
        name = f"{kind}.{place.element}.{offsets.element}.{place.alignment}.{self.lanes}"
        header = f"define internal {type} @{name}({', '.join(map(str, parameters))})"
        if inner := w.new_routine(header):
            masks = Masks(
                inner, self.lanes, 0 if self.simd.mask_registers else self.simd.register_bits
            )
            masks.activate(mask)
            memory, own = (
                VectorMemory(inner, masks, self.lanes, self.simd),
                Place(base, None, lanes, *place[3:6]),
            )
            if stored:
                memory.store(own, values)
            inner.end("ret void" if stored else f"ret {memory.load(own, 1)[0]}")
        call = f"call {type} @{name}({', '.join(map(str, given))})"
        if not stored:
            return w.value(type, call)
        w.do(call)
        return Register(type, "")

    def _shuffled_stride(self, place: Place, count: int) -> int:
        """The lane stride in elements, if it is best served by contiguous accesses, and else 0."""
        stride, odd = divmod(place.step or 0, place.size)
        dense = count <= stride <= min(4 * count, _SHUFFLED_ELEMENTS)
        return stride if dense and not odd and self.masks.full else 0

    def _load_interleaved(self, place: Place, count: int, stride: int) -> list[Register]:
        """Nothing past the last lane's elements is read: the last piece overlaps another."""
        w, lanes = self.writer, self.lanes
        type, last = vector_type(place.element, lanes), (lanes - 1) * stride + count - lanes
        starts = [*range(0, last, lanes), last]
        pointers = (w.offset(place.base, start * place.size) for start in starts)
        pieces = [w.value(type, f"load {type}, {_at(p, place)}") for p in pointers]
        whole, cut = w.concatenate(pieces), lanes * (len(starts) - 1)
        wanted = (range(n, lanes * stride, stride) for n in range(count))
        return [w.shuffle(whole, None, (n + (cut - last) * (n >= cut) for n in f)) for f in wanted]

    def prefetch(self, place: Place, stride: Register) -> None:
        """Ask for what a contiguous load will read some iterations from now. It cannot fault."""
        w = self.writer
        ahead = w.offset(place.base, w.binary("mul", stride, _ITERATIONS_AHEAD))
        # Arrays seldom start on a cache line, so the last byte is on a line of its own.
        span = self.lanes * place.size
        for byte in (*range(0, span - 1, LINE_BYTES), span - 1):
            w.prefetch(w.offset(ahead, byte))

    def store(self, place: Place, values: list[Register]) -> None:
        """Consecutive elements for each lane."""
        w, count = self.writer, len(values)
        if count > 1 and place.step == count * place.size and self.masks.full:
            order = (n * self.lanes + lane for lane in range(self.lanes) for n in range(count))
            interleaved = w.shuffle(w.concatenate(values), None, order)
            return w.do(f"store {interleaved}, {_at(place.base, place)}")
        for number, value in enumerate(values):
            own = (
                place._replace(base=w.offset(place.base, number * place.size)) if number else place
            )
            contiguous = place.step in (place.size, -place.size)
            (self._store_contiguous if contiguous else self._scatter)(own, value)
        return None

    def _scatter(self, place: Place, value: Register) -> None:
        w = self.writer
        if self._calls_out(place):
            self._call(place, value)
            return
        if self.simd.fast_gather and place.size >= 4:
            name = f"llvm.masked.scatter.{mangled(value.type)}.v{self.lanes}p0"
            w.call("void", name, value, _aligned(self._pointers(place), place), self._active_bits())
            return
        pointers = self._lane_pointers(place)
        value = self._filled(value)
        for lane, pointer in enumerate(pointers):
            w.do(f"store {w.extract(value, lane)}, {_at(pointer, place)}")

    def _store_contiguous(self, place: Place, value: Register) -> None:
        w = self.writer
        pointer, value = self._lowest(place), self._ascending(place, value)
        if self._blends(place):  # Unless it is volatile, LLVM makes a masked store of this.
            old = w.value(value.type, f"load volatile {value.type}, {_at(pointer, place)}")
            w.do(f"store {self.masks.blend(self.masks.active, value, old)}, {_at(pointer, place)}")
            return
        partial, done = w.label("partial"), w.label("stored")
        if self._try_whole(partial):
            w.do(f"store {value}, {_at(pointer, place)}")
            if self.masks.full:
                return
            w.jump(done)
            w.start(partial)
        mask = self._ascending(place, self._active_bits())
        if self._has_masked_form(place):
            name = f"llvm.masked.store.{mangled(value.type)}.p0"
            w.call("void", name, value, _aligned(pointer, place), mask)
        else:
            w.store(spilled := w.slot(value.type), value)
            self._copy_lanes(place, mask, Register("ptr", spilled.name), pointer)
        w.start(done)

    def _try_whole(self, otherwise: str) -> bool:
        """Whether to emit an unmasked access first. Masked ones are slow without mask registers."""
        if self.masks.full or self.simd.mask_registers or self.in_tail:
            return self.masks.full
        self.writer.proceed_if(self.masks.all(self.masks.active), otherwise)
        return True

    def _load_contiguous(self, place: Place) -> Register:
        w, type, pointer = self.writer, vector_type(place.element, self.lanes), self._lowest(place)
        zero = Register(type, "zeroinitializer")
        if self._blends(place):  # Junk in the other lanes could be subnormal, and so slow.
            whole = w.value(type, f"load {type}, {_at(pointer, place)}")
            return self.masks.blend(self.masks.active, whole, zero)
        result, partial, done = w.slot(type), w.label("partial"), w.label("loaded")
        is_narrow = place.size < 4 and not (self.masks.full or self.simd.mask_registers)
        if is_narrow:
            w.proceed_if(self._is_readable(pointer, place.size * self.lanes), partial, likely=True)
        if is_narrow or ((self.masks.full or not self.is_cold) and self._try_whole(partial)):
            whole = w.value(type, f"load {type}, {_at(pointer, place)}")
            if self.masks.full:
                return self._ascending(place, whole)
            w.store(result, whole)
            w.jump(done)
            w.start(partial)
        mask = self._ascending(place, self._active_bits())
        if self._has_masked_form(place) and not is_narrow:
            name = f"llvm.masked.load.{mangled(type)}.p0"
            w.store(result, w.call(type, name, _aligned(pointer, place), mask, zero))
        else:
            w.store(spilled := w.slot(type), zero)
            self._copy_lanes(place, mask, pointer, Register("ptr", spilled.name))
            w.store(result, w.load(spilled))
        w.start(done)
        return self._ascending(place, w.load(result))

    def _is_readable(self, pointer: Register, size: int) -> Register:
        """No masked load takes bytes. But a page that an active lane reads can be read all over."""
        w = self.writer
        within = w.binary("and", w.cast("ptrtoint", pointer, "i64"), _PAGE_BYTES - 1)
        some = w.binary("xor", self.masks.none(self.masks.active), "true")
        return w.binary("and", some, w.compare("icmp ule", within, _PAGE_BYTES - size))

    def _blends(self, place: Place) -> bool:
        return place.is_private and not (self.masks.full or self.simd.mask_registers)

    def _has_masked_form(self, place: Place) -> bool:
        """LLVM's substitute, a branch for each lane, is quick to run but slow to compile."""
        return self.simd.mask_registers or place.size >= 4 or not (self.is_cold or self.ends_row)

    def _copy_lanes(self, place: Place, mask: Register, source: Register, target: Register) -> None:
        w, again = self.writer, self.writer.label("lane")
        w.store(waiting := w.slot(f"i{self.lanes}"), self.masks.packed(mask))
        w.start(again)
        bits = w.load(waiting)
        lane = w.cast("zext", w.intrinsic("cttz", bits, Register("i1", "true")), "i64")
        distance = w.binary("mul", lane, place.size)
        load = f"load {place.element}, {w.offset(source, distance)}, align 1"
        w.do(f"store {w.value(place.element, load)}, {w.offset(target, distance)}, align 1")
        w.store(waiting, rest := w.binary("and", bits, w.binary("sub", bits, 1)))
        w.proceed_if(w.compare("icmp eq", rest, 0), again)

    def _lowest(self, place: Place) -> Register:
        if place.step == place.size:
            return place.base
        return self.writer.offset(place.base, -place.size * (self.lanes - 1))

    def _ascending(self, place: Place, vector: Register) -> Register:
        """Between lane order and memory order."""
        if place.step == place.size:
            return vector
        return self.writer.shuffle(vector, None, reversed(range(self.lanes)))

    def _active_bits(self) -> Register:
        return self.masks.bits(self.masks.active)

    def offsets(self, place: Place) -> Register:
        if place.pitch is not None:
            pitches = self.writer.splat(place.pitch, self.lanes)
            return self.writer.binary("mul", pitches, listed("i64", range(self.lanes)))
        step = place.step or 0
        type = "i32" if self.is_cold and abs(step) * self.lanes < 2**31 else "i64"
        return place.offsets or listed(type, (step * k for k in range(self.lanes)))

    def _pointers(self, place: Place) -> Register:
        return self.writer.offset(place.base, self.offsets(place))

    def _load_each_lane(self, place: Place, count: int) -> Register:
        """Unmasked scalar loads, which beat the gather instruction on many processors."""
        w, piece = self.writer, f"<{count} x {place.element}>"
        loads = (f"load {piece}, {_at(p, place)}" for p in self._lane_pointers(place))
        return w.concatenate([w.value(piece, load) for load in loads])

    def _lane_pointers(self, place: Place) -> list[Register]:
        w, base = self.writer, place.base
        if place.pitch is not None:
            return [w.offset(base, w.binary("mul", place.pitch, k)) for k in range(self.lanes)]
        starts = (
            [base] * self.lanes if base.type == "ptr" else self._taken_apart(self._filled(base))
        )
        return [
            *map(
                w.offset, starts, self.offsets_by_lane(self.offsets(place), place.base_is_readable)
            )
        ]

    def offsets_by_lane(self, offsets: Register, zero_will_do: bool) -> list[Register]:
        """A switched-off lane gets zero if that will do, which is quicker to find."""
        key, masks = (offsets, zero_will_do and not self.masks.full), self.masks
        if key not in self.lane_offsets:
            zero = Register(offsets.type, "zeroinitializer")
            safe = masks.blend(masks.active, offsets, zero) if key[1] else self._filled(offsets)
            self.lane_offsets[key] = self._taken_apart(safe)
        return self.lane_offsets[key]

    def _filled(self, vector: Register) -> Register:
        """Switched-off lanes get the element of the last that is on, whose store is to win."""
        w, masks = self.writer, self.masks
        if masks.full:
            return vector
        last = w.splat(w.extract(vector, masks.last(masks.active)), self.lanes)
        return masks.blend(masks.active, vector, last)

    def _taken_apart(self, vector: Register) -> list[Register]:
        w = self.writer
        if not vector.name.startswith("%"):
            return [w.extract(vector, lane) for lane in range(self.lanes)]
        # Through memory one or two take a load, against three operations to extract each.
        slot, element = w.slot(vector.type), vector.element
        w.store(slot, vector)
        words = range(0, self.lanes * (4 if element == "i32" else 8), 8)
        places = (w.offset(Register("ptr", slot.name), offset) for offset in words)
        type = "i64" if element == "i32" else element
        loaded = [w.value(type, f"load volatile {type}, {place}") for place in places]
        if element != "i32":
            return loaded
        return [
            h for word in loaded for h in (w.cast("trunc", word, "i32"), w.binary("ashr", word, 32))
        ]


def _aligned(pointer: Register, place: Place) -> Register:
    return Register(f"{pointer.type} align {place.alignment}", pointer.name)


def _at(pointer: Register, place: Place) -> str:
    return f"{pointer}, align {place.alignment}"
