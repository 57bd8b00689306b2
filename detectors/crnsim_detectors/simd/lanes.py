"""Explicit SIMD vectors ("lanes") for numba kernels.

numba vectorises only long, simple loops. `view_lanes` gives a kernel a view (a "table") of a few adjacent columns of an
array, whose rows are loaded into vector registers and used like small NumPy arrays:

    table = view_lanes(array, first_column)
    table[2] = minimum(table[0] * table[1], 1e9)

Vectors support + - * / and comparisons, with each other and with scalars. LLVM splits a vector that is wider
than the CPU's registers, so the code runs on any CPU.

Indices are not checked by default, so rows must be padded to a multiple of the lane count. With NUMBA_BOUNDSCHECK=1
in the environment, an access outside the array's rows or columns raises IndexError.
"""

import operator
from collections.abc import Callable
from typing import Any, NoReturn

from llvmlite import binding, ir
from numba import config, extending, types
from numba.extending import lower_builtin

from crnsim import CrnsimError
from crnsim_detectors.simd.numba_types import (
    LANE_INDEX_TYPE,
    LanesType,
    TableType,
    build_table,
    register_typer,
    select_lanes,
)

Lanes = Any
"""In annotations of kernels: a SIMD vector."""
Table = Any
"""In annotations of kernels: the return value of `view_lanes`."""

# The features of the CPU that numba compiles for, which are also part of its cache key.
_CPU_FEATURES = vars(config)["CPU_FEATURES"]
if _CPU_FEATURES is None:
    _CPU_FEATURES = binding.get_host_cpu_features().flatten()

FLOAT64_LANES = 8
# A float32 vector fills two registers. A matrix product's four accumulators then fill eight, which hides latency.
FLOAT32_LANES = 32 if "+avx512f" in _CPU_FEATURES else 16
_LANE_COUNTS = {types.float64: FLOAT64_LANES, types.float32: FLOAT32_LANES}


def _define_intrinsic(definition: Callable[..., Any]) -> Any:
    """Define a numba intrinsic. It has no Python implementation, so with the JIT disabled a call raises an error."""
    return _raise_jit_disabled if vars(config)["DISABLE_JIT"] else extending.intrinsic(definition)


def _raise_jit_disabled(*_: Any) -> NoReturn:
    raise CrnsimError(
        "NUMBA_DISABLE_JIT is set, but the GRU and LSTM networks and knn use SIMD kernels that exist only "
        "as compiled code. Unset NUMBA_DISABLE_JIT, or choose another detector or defence."
    )


@_define_intrinsic
def view_lanes(typing_context: Any, source: Any, first_column: Any) -> Any:
    """View the columns of `source` from `first_column` on as a table. The table does not keep its array alive.

    Args:
        source: a C-contiguous (rows, columns) array of float32 or float64, or another table.
        first_column: the column offset into `source`.

    Returns:
        A table, in which `table[row]` is a vector and `table[row, column]` is a scalar.
    """
    if isinstance(source, TableType):
        return source(source, types.intp), build_table
    if source.ndim != 2 or source.layout != "C":
        return None
    table_type = TableType(LanesType(source.dtype, _LANE_COUNTS[source.dtype]))
    return table_type(source, types.intp), build_table


def _infer_float_type(*operand_types: Any) -> LanesType | None:
    """Return the floating-point vector type in which to combine the operands, or None if none is a vector."""
    for operand_type in operand_types:
        if isinstance(operand_type, LanesType):
            dtype = types.float64 if operand_type.width == FLOAT64_LANES else types.float32
            return LanesType(dtype, operand_type.width)
    return None


def _define_binary_operation(function: Any, instruction: Callable[..., Any], *, returns_mask: bool = False) -> None:
    """Compile `function(left, right)` on vectors to `instruction(builder, left, right)`. Scalars are broadcast."""

    def infer_signature(left: Any, right: Any) -> Any:
        float_type = _infer_float_type(left, right)
        if float_type is None:
            return None
        return_type = float_type.mask_type if returns_mask else float_type
        return return_type(float_type, float_type)

    register_typer(function, infer_signature)
    lower_builtin(function, LanesType, LanesType)(lambda _, builder, __, values: instruction(builder, *values))


def _make_comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, left, right: builder.fcmp_ordered(symbol, left, right)


def _make_selection(symbol: str) -> Callable[..., Any]:
    return lambda builder, left, right: builder.select(builder.fcmp_ordered(symbol, left, right), left, right)


def minimum(left: Lanes, right: Lanes) -> Lanes:
    """Compute the element-wise minimum, in a kernel. A lane in which either operand is NaN takes `right`."""


def maximum(left: Lanes, right: Lanes) -> Lanes:
    """Compute the element-wise maximum, in a kernel. A lane in which either operand is NaN takes `right`."""


def _define_operators() -> None:
    _define_binary_operation(minimum, _make_selection("<"))
    _define_binary_operation(maximum, _make_selection(">"))
    for name, instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
        for function in (getattr(operator, name), getattr(operator, f"i{name}")):
            _define_binary_operation(function, getattr(ir.IRBuilder, instruction))
    for name, symbol in {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "ge": ">=", "gt": ">"}.items():
        _define_binary_operation(getattr(operator, name), _make_comparison(symbol), returns_mask=True)


_define_operators()


@_define_intrinsic
def where(typing_context: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Select `if_true` in the lanes where `mask` is set and `if_false` in the others, like `np.where`."""
    float_type = _infer_float_type(mask)
    if float_type is None:
        return None
    return float_type(mask, float_type, float_type), lambda _, builder, __, values: builder.select(*values)


@_define_intrinsic
def sum_lanes(typing_context: Any, lanes: Any) -> Any:
    """Sum the lanes of a vector, or count those set in a mask, by adding its halves in a fixed order."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = values[0]
        while (width := vector.type.count) > 1:
            low_half = select_lanes(builder, vector, list(range(width // 2)))
            high_half = select_lanes(builder, vector, list(range(width // 2, width)))
            vector = builder.fadd(low_half, high_half)
        return builder.extract_element(vector, LANE_INDEX_TYPE(0))

    float_type = _infer_float_type(lanes)
    if float_type is None:
        return None
    return float_type.dtype(float_type), generate_code
