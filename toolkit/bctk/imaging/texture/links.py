"""Finds the voxels whose neighbour has the same level, 64 at a time.

numba cannot vectorise a loop that appends to a list, so its two steps are written as LLVM vector operations,
which compile for any processor.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from bctk.arrays import Array
from bctk.imaging.compiled import inner

OVERRUN = 64
"""How far past the end of its work `find_links` may read the grid or write the list."""

_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, np.newaxis], axis=1, bitorder="little")
_SET_BITS = np.argsort(1 - _BITS, axis=1, kind="stable").astype(np.uint32).reshape(-1)
_BIT_COUNTS = _BITS.sum(axis=1).astype(np.uint8)


@inner
def find_links(grid: Array, first: int, last: int, step: int, one_per_run: bool, links: Array) -> int:
    """List the positions from `first` to `last` whose level is above 0 and recurs one step on. Returns how many.

    With `one_per_run`, a link is left out if the position before it has the same level and is linked too.
    """
    found = 0
    for start in range(first, last + 1, 64):
        word = _equal_levels(grid, start, start + step)
        if start + 63 > last:
            word &= ~(-1 << (last + 1 - start))
        if word:
            if one_per_run:
                word &= ~((word & _equal_levels(grid, start, start + 1)) << 1)
            for offset in range(0, 64, 8):
                byte = np.uint8(word >> offset)
                _write_eight(links, found, _SET_BITS, 8 * byte, start + offset)
                found += _BIT_COUNTS[byte]
    return found


def _vector_at(context: Any, builder: Any, array_type: Any, array: Any, index: Any, lanes: int) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    vector = ir.VectorType(context.get_value_type(array_type.dtype), lanes)
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


def _define_equal_levels(typing: Any, grid: Any, here: Any, there: Any) -> Any:
    """Bit k says whether `grid[here + k]` is above 0 and equals `grid[there + k]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b = (builder.load(_vector_at(context, builder, grid, values[0], at, 64), align=1) for at in values[1:])
        inside = builder.icmp_unsigned("!=", a, ir.Constant(a.type, None))
        return builder.bitcast(builder.and_(builder.icmp_unsigned("==", a, b), inside), ir.IntType(64))

    return types.int64(grid, types.int64, types.int64), generate


def _define_write_eight(typing: Any, target: Any, to: Any, source: Any, start: Any, addend: Any) -> Any:
    """`target[to : to + 8] = source[start : start + 8] + addend`, for 32-bit integers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        eight = builder.load(_vector_at(context, builder, source, values[2], values[3], 8), align=1)
        zeros = ir.Constant(eight.type, None)
        addends = builder.shuffle_vector(builder.insert_element(zeros, values[4], ir.IntType(32)(0)), zeros, zeros)
        builder.store(builder.add(eight, addends), _vector_at(context, builder, target, values[0], values[1], 8), 1)
        return context.get_dummy_value()

    return types.none(target, types.int64, source, types.int64, types.uint32), generate


_equal_levels: Any = intrinsic(_define_equal_levels)
_write_eight: Any = intrinsic(_define_write_eight)
