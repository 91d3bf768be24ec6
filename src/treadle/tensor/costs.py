"""The cost model: every number by which a schedule is chosen.

They depend on the kind of device alone, never on the machine that plans. So a float sum rounds
alike on every run, whatever the number of cores. A CPU's were measured with AVX2 and AVX-512, and
a GPU's on an H100.
"""

from math import inf
from typing import NamedTuple

# The `weight` of an expression, in simple operations: of a math function, and of a call or a loop.
MATH_WEIGHT, CALL_WEIGHT = 15, 100
# The most weight that is worth unrolling, and that is worth a copy for each output of a tile.
LIGHT, TILED_WEIGHT = 24, 240
# What a term costs in contiguous loads: in itself, for each gather, and for a boundary.
TERM, GATHER, BOUNDARY = 2, 5, 4
# An axis that is too short to split, to peel or to sweep along, and one that is unrolled.
FEW, UNROLLED = 16, 4
# The fewest terms to share among lanes, and the fewest that are worth a stage of their own for it.
SHARED_TERMS, WORTH_SHARING = 32, 256
# Fewer outputs than this leave the lanes to the parts of a reduction.
COLUMNS = 8

# An item's own float sum of more terms is taken in blocks, which are added with compensation.
LONG_SUM, BLOCK = 512, 128
# A sum of bare elements waits for memory, so it can afford NumPy's short blocks.
BARE_BLOCK = 16
# The links of each chain in a schedule's tree of sums: of batches, and of heavy terms.
CHAIN, HEAVY_CHAIN = 6, 32
# Lanes with no more terms than this get a kernel with one loop, which starts and ends sooner.
ONE_CHAIN = 64

# An array of this many elements may be allocated freely, and a larger one if it saves so much.
SMALL_ARRAY, GREAT_SAVING = 2**16, 16
# There is a partial result for this many terms at most, and for as many elements of an array.
PARTIALS = 128
# Merging two indices takes views at each call, which pays if it saves this many inner loops.
MERGED_LOOPS = 256
# The shared memory for transposing, and for the totals of a sweep.
TRANSPOSE_BYTES, SWEEP_BYTES = 30 * 1024, 32 * 1024

# A contraction is tiled from this side and depth on. Any index that is so `DEEP` is a good depth.
TILE_SIDE, TILE_DEPTH, DEEP = 32, 16, 64
# A tile's sums are not taken in blocks, so their rounding errors grow with the length.
TILED_TERMS = 2**14
# The step and the sides from which to transpose.
TRANSPOSED = 64
# The most taps of a stencil that are unrolled, and the fewest rows for which that is done.
TAPS = 16

# On a CPU: the rows from which lanes take several, if they are narrow or another axis could serve.
SHARED_ROWS = 128
# On a CPU: the columns and the elements from which a sweep pays, and the rows in one pass of it.
SWEPT_COLUMNS, SWEPT_ELEMENTS, SWEPT_ROWS = 256, 2**18, 128
# On a CPU, an item's run of neighbouring terms. As for a scan, it is no power of two.
RUN = 120
# On a CPU, atomics on an array of fewer bytes than this would make threads meet too often.
CROWDED_BYTES = 2**20

# On a GPU: the items that fill its memory system, and the elements that it fetches together.
SATURATING, SECTOR = 2**18, 8
# On a GPU, the registers for a batch of states that a subgroup combines in order.
BATCH_BYTES = 256
# It does so only if a state is at most so many times as wide as the elements that are read for it.
WIDENING = 2
# On a GPU, the longest axis that one subgroup scans.
SUBGROUP_SPAN = 1024
# On a GPU, a group's part of a longer one: its bytes, the fewest rows for an item, the most items.
SCAN_BYTES, SCAN_RUN, SCAN_GROUP = 16 * 1024, 16, 128
# A part with fewer rows spends most of its time on looking back, so it gets twice the bytes.
SCAN_ROWS = 256
# On a GPU: the members and the columns of a group that shares a few outputs' reductions.
NARROW_BLOCK = (8, 16)
# On a GPU, a stencil's group. A subgroup that stays in one row touches the fewest cache lines.
STENCIL_GROUP = (4, 32)


class Tile(NamedTuple):
    """A way to tile a contraction. The last four fields say what it suits."""

    group: tuple[int, int]
    block: tuple[int, int]  # the outputs of one item
    depth: int  # the values of the inner index that a panel holds
    weight: float = inf  # at most
    state_bytes: float = inf  # at most
    outputs: int = 0  # at least
    side: int = 0  # at least


_CPU_TILES = (
    *(Tile((16, 32), (4, 2), depth, weight=LIGHT, state_bytes=4) for depth in (64, 32)),
    *(Tile((16, 32), (4, 1), depth, weight=LIGHT) for depth in (64, 32)),
    *(Tile((32, 32), (2, 1), depth) for depth in (64, 32)),
)


class Costs(NamedTuple):
    """Work is counted in terms, and sizes in elements. The defaults are a CPU's."""

    is_gpu: bool = False
    shuffles: bool = True  # whether those are quick, and one group may wait for another
    panel_bytes: int = 44 * 1024  # the shared memory for a contraction's panels
    lanes: int = 8  # an axis shorter than this wastes lanes
    busy: int = 2**10  # the items that keep the device busy, if each has a loop
    alone: int = 2**9  # the most work for which one item is quickest
    worth_splitting: int = 2**16  # the least work that is worth a second launch
    blas_work: int = 2**15  # the least work that is worth a library's call
    tiled_outputs: int = 2**13  # the fewest outputs for which items take several each
    rows_at_once: int = 4  # how many those are, in a stencil
    tiles: tuple[Tile, ...] = _CPU_TILES  # the best first
    transpose_rows: int = 16  # the rows of a group that transposes
    transpose_widths: tuple[int, ...] = (64, 32)  # the sides of its tile, the best first
    tiles_each: int = 32  # how many of those one group adds up
    group: int = 16  # the items that share a reduction along the contiguous axis, at most
    combining: int = 32  # what it costs to combine their results
    batch: int = 8  # the bare elements that an item loads before it combines them
    span: int = 1024  # the most terms for an item in one pass
    short: int = 48  # an item does not share a reduction of fewer terms
    scan_span: int = 56  # an item's part: at a power of two, lanes would compete for cache sets


CPU = Costs()
GPU = Costs(
    is_gpu=True,
    lanes=1,
    busy=2**15,
    alone=0,
    worth_splitting=2**13,
    blas_work=2**24,
    tiled_outputs=2**17,
    rows_at_once=8,
    tiles=(
        Tile((16, 16), (8, 8), 16, weight=8, state_bytes=4, outputs=2**21, side=128),
        Tile((16, 16), (4, 4), 16, weight=LIGHT),
        Tile((16, 16), (2, 2), 16),
    ),
    transpose_rows=8,
    transpose_widths=(32,),
    tiles_each=16,
    group=256,
    combining=32,
    batch=16,
    span=256,
    short=16,
    scan_span=16,
)


def of_any_gpu() -> Costs:
    """For one that is only known to have groups of 256 items with 32 KB, and no subgroups."""
    return GPU._replace(shuffles=False, panel_bytes=30 * 1024)
