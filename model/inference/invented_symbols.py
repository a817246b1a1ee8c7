"""Symbols for what only a run knows. They are made from names, so that they are the same in every version."""

from onnxgraft.model.inference.abstract_value import INTEGERS, MAX_TERMS, AbstractValue, from_sizes
from onnxgraft.model.inference.frames import Context
from onnxgraft.model.inference.symbolic_dims import Origin, invent_symbol


def _is_unknown_list(value: AbstractValue) -> bool:
    """Whether these are a few integers that only a run knows. They may serve as sizes later."""
    if value.element not in INTEGERS or value.is_constant or value.terms or value.dims is None:
        return False
    return len(value.dims) < 2 and 0 < (value.count or 0) <= MAX_TERMS


def has_gaps(value: AbstractValue) -> bool:
    """Whether a symbol could add to what is known of the value."""
    return None in (value.dims or ()) or _is_unknown_list(value)


def name_gaps(
    value: AbstractValue, op_type: str, name: str, context: Context, *, is_lost: bool = False
) -> AbstractValue:
    """Give each unknown size a symbol, so that it is known where else the same size turns up."""
    origin = Origin.LOST if is_lost else context.origin
    hint = op_type.lower() if op_type.isidentifier() and op_type.isascii() else "size"
    if value.dims and None in value.dims:
        dims = [
            invent_symbol(hint, (context.path, name, axis), origin) if size is None else size
            for axis, size in enumerate(value.dims)
        ]
        return value._replace(dims=tuple(dims))
    if _is_unknown_list(value):
        places = range(value.count or 0)
        terms = [invent_symbol(hint, (context.path, name, [at]), origin, is_signed=True) for at in places]
        return from_sizes(value.element, terms, value.dims)
    return value
