"""Matrix products. At the default sizes BLAS takes half as long again, mostly to repack the matrices."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from foxhunt_lit.models.agents.dqn_cpu.compiling import ZERO, Floats, kernel

# A tile of sums this size stays in the registers of a processor with AVX2, AVX-512 or NEON.
ROWS, COLUMNS = 6, 16


@kernel
def product(left: Floats, right: Floats) -> Floats:
    """`left @ right`."""
    out = np.empty((len(left), right.shape[1]), np.float32)
    multiply(left, right, out)
    return out


@kernel
def multiply(left: Floats, right: Floats, out: Floats) -> None:
    """Fills `out` with `left @ right`. Only `left` may be a transposed view."""
    rows, columns = out.shape
    if columns >= COLUMNS:
        for column in range(0, columns, COLUMNS):
            for row in range(0, rows, ROWS):
                # The last tile overlaps the one before it.
                _fill_tile(left, right, out, row, min(column, columns - COLUMNS))
        return
    for row in range(rows):
        for column in range(columns):
            total = ZERO
            for inner in range(len(right)):
                total += left[row, inner] * right[inner, column]
            out[row, column] = total


@kernel
def transposed(table: Floats) -> Floats:
    """A copy of `table.T`. It takes a few rows at a time, which stay in the cache."""
    rows, columns = table.shape
    found = np.empty((columns, rows), np.float32)
    for first in range(0, rows, 64):
        some = table[first : first + 64]
        for column in range(columns):
            own = found[column, first:]
            for row in range(len(some)):
                own[row] = some[row, column]
    return found


@intrinsic
def _fill_tile(_: Any, left: Any, right: Any, out: Any, row: Any, column: Any) -> Any:
    """`multiply` for the tile of `out` that starts at a row and a column. Rows past the last repeat the last.

    It is written in LLVM's instructions, since Numba has no vector type with which to keep the sums in registers.
    """
    if not right.layout == out.layout == "C":
        raise TypeError("a tile needs contiguous rows")
    return types.void(left, right, out, types.intp, types.intp), _emit_tile


def _emit_tile(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    vector, lanes = (ir.VectorType(each, COLUMNS) for each in (ir.FloatType(), ir.IntType(32)))
    kinds, (first, column), whole = signature.args[:3], arguments[3:], context.get_value_type(types.intp)
    left, right, out = (context.make_array(kinds[index])(context, builder, arguments[index]) for index in range(3))

    def address(table: Any, kind: Any, pointee: Any, *index: Any) -> Any:
        return builder.bitcast(cgutils.get_item_pointer(context, builder, kind, table, index), pointee.as_pointer())

    last = builder.sub(builder.extract_value(out.shape, 0), whole(1))
    rows = [builder.add(first, whole(offset)) for offset in range(ROWS)]
    rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
    sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
    with cgutils.for_range(builder, builder.extract_value(right.shape, 0)) as inner:
        numbers = builder.load(address(right, kinds[1], vector, inner.index, column), align=4)
        for row, total in zip(rows, sums, strict=True):
            # total += left[row, inner] * numbers
            factor = builder.load(address(left, kinds[0], vector.element, row, inner.index))
            factor = builder.insert_element(vector(None), factor, whole(0))
            term = builder.fmul(builder.shuffle_vector(factor, factor, lanes(None)), numbers, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
    for row, total in zip(rows, sums, strict=True):
        builder.store(builder.load(total), address(out, kinds[2], vector, row, column), align=4)
