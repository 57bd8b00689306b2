"""The numba types behind `lanes.py`: their data models, indexing, bounds checks and casts."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, lower_cast, models, register_model

CHECKS_BOUNDS = bool(vars(config)["BOUNDSCHECK"])
"""Whether NUMBA_BOUNDSCHECK was set at import. If it was not, tables carry no bounds and no check is compiled."""

LANE_INDEX_TYPE = ir.IntType(32)


class LanesType(types.Type):
    """A SIMD vector of `width` elements of `dtype`."""

    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype = dtype
        self.width = width
        super().__init__(f"{width} lanes of {dtype}")

    @property
    def mask_type(self) -> LanesType:
        return LanesType(types.boolean, self.width)

    def unify(self, typing_context: Any, other: Any) -> Any:
        """Unify with any scalar number type, so that an accumulator may be initialised with a scalar."""
        return self if isinstance(other, types.Number) else None


class TableType(types.Type):
    """A view of a C-contiguous 2-D array from a given column on, whose rows are indexed as vectors."""

    def __init__(self, lanes_type: LanesType) -> None:
        self.lanes_type = lanes_type
        super().__init__(f"table of {lanes_type}")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes_type: LanesType) -> None:
        element_type = manager.lookup(lanes_type.dtype).get_value_type()
        super().__init__(manager, lanes_type, ir.VectorType(element_type, lanes_type.width))


@register_model(TableType)
class _TableModel(models.StructModel):
    def __init__(self, manager: Any, table_type: TableType) -> None:
        members = [("data", types.CPointer(table_type.lanes_type.dtype)), ("row_length", types.intp)]
        if CHECKS_BOUNDS:
            members += [("row_count", types.intp), ("first_column", types.intp)]
        super().__init__(manager, table_type, members)


def build_table(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Generate the code of `view_lanes`, whose `values` are an array or a table, and a column offset into it."""
    source_type = signature.args[0]
    source = context.make_helper(builder, source_type, values[0])
    column_offset = values[1]
    is_table = isinstance(source_type, TableType)
    row_length = source.row_length if is_table else builder.extract_value(source.shape, 1)
    members = [builder.gep(source.data, [column_offset]), row_length]
    if CHECKS_BOUNDS and is_table:
        members += [source.row_count, builder.add(source.first_column, column_offset)]
    elif CHECKS_BOUNDS:
        members += [builder.extract_value(source.shape, 0), column_offset]
    table = context.get_constant_undef(signature.return_type)
    for position, member in enumerate(members):
        table = builder.insert_value(table, member, position)
    return table


def register_typer(function: Any, infer_signature: Callable[..., Any]) -> None:
    """Make numba type calls of `function` with `infer_signature`, which maps argument types to a signature or None."""
    methods = {"generic": lambda _, argument_types, keywords: infer_signature(*argument_types)}
    infer_global(function)(type(function.__name__, (AbstractTemplate,), methods))


def select_lanes(builder: Any, vector: Any, lane_indices: list[int]) -> Any:
    """Generate a shuffle that gives the elements of `vector` at `lane_indices`."""
    mask = ir.Constant(ir.VectorType(LANE_INDEX_TYPE, len(lane_indices)), lane_indices)
    return builder.shuffle_vector(vector, vector, mask)


def _get_access_types(table_type: TableType, index_type: Any) -> tuple[Any, Any]:
    """Return the index type and the value type of `table[row, column]` or of `table[row]`."""
    if isinstance(index_type, types.BaseTuple):
        return types.UniTuple(types.intp, 2), table_type.lanes_type.dtype
    return types.intp, table_type.lanes_type


def _check_range(context: Any, builder: Any, start: Any, length: int, size: Any, label: str) -> None:
    """Generate code that raises IndexError unless 0 <= start and start + length <= size."""
    is_negative = builder.icmp_signed("<", start, start.type(0))
    is_past_end = builder.icmp_signed(">", builder.add(start, start.type(length)), size)
    with builder.if_then(builder.or_(is_negative, is_past_end), likely=False):
        context.call_conv.return_user_exc(builder, IndexError, (f"SIMD {label} index is out of bounds",))


def _compute_address(context: Any, builder: Any, signature: Any, table: Any, index: Any) -> tuple[Any, int]:
    """Generate the pointer to `table[index]`, and return it with its alignment in bytes."""
    table_type, index_type = signature.args[:2]
    is_scalar = isinstance(index_type, types.BaseTuple)
    row = builder.extract_value(index, 0) if is_scalar else index
    column = builder.extract_value(index, 1) if is_scalar else row.type(0)
    if CHECKS_BOUNDS:
        bounds = context.make_helper(builder, table_type, table)
        column_count = 1 if is_scalar else table_type.lanes_type.width
        array_column = builder.add(bounds.first_column, column)
        _check_range(context, builder, row, 1, bounds.row_count, "row")
        _check_range(context, builder, array_column, column_count, bounds.row_length, "column")
    offset = builder.mul(row, builder.extract_value(table, 1))
    if is_scalar:
        offset = builder.add(offset, column)
    _, value_type = _get_access_types(table_type, index_type)
    address = builder.gep(builder.extract_value(table, 0), [offset])
    pointer = builder.bitcast(address, context.get_value_type(value_type).as_pointer())
    return pointer, table_type.lanes_type.dtype.bitwidth // 8


def _infer_getitem(source_type: Any, index_type: Any) -> Any:
    if isinstance(source_type, TableType):
        index_type, value_type = _get_access_types(source_type, index_type)
        return value_type(source_type, index_type)
    if isinstance(source_type, LanesType):
        return source_type.dtype(source_type, types.intp)
    return None


def _infer_setitem(table_type: Any, index_type: Any, value_type: Any) -> Any:
    if isinstance(table_type, TableType):
        return types.none(table_type, *_get_access_types(table_type, index_type))
    return None


register_typer(operator.getitem, _infer_getitem)
register_typer(operator.setitem, _infer_setitem)


@lower_builtin(operator.getitem, TableType, types.Any)
def _load_entry(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    pointer, alignment = _compute_address(context, builder, signature, *values)
    return builder.load(pointer, align=alignment)


@lower_builtin(operator.setitem, TableType, types.Any, types.Any)
def _store_entry(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    table, index, value = values
    pointer, alignment = _compute_address(context, builder, signature, table, index)
    builder.store(value, pointer, align=alignment)
    return context.get_dummy_value()


@lower_builtin(operator.getitem, LanesType, types.Integer)
def _extract_lane(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    vector, lane = values
    if CHECKS_BOUNDS:
        _check_range(context, builder, lane, 1, lane.type(signature.args[0].width), "lane")
    return builder.extract_element(vector, lane)


@lower_cast(types.Number, LanesType)
@lower_cast(types.Boolean, LanesType)
def _broadcast_scalar(context: Any, builder: Any, from_type: Any, to_type: LanesType, value: Any) -> Any:
    scalar = context.cast(builder, value, from_type, to_type.dtype)
    vector = builder.insert_element(context.get_constant_undef(to_type), scalar, LANE_INDEX_TYPE(0))
    return select_lanes(builder, vector, [0] * to_type.width)


@lower_cast(LanesType, LanesType)
def _cast_mask_to_float(context: Any, builder: Any, from_type: Any, to_type: LanesType, value: Any) -> Any:
    ones = ir.Constant(context.get_value_type(to_type), [1.0] * to_type.width)
    return builder.select(value, ones, context.get_constant_null(to_type))
