"""What all records have in common, and the decorator that makes a record class.

A record class is a frozen dataclass with slots, but for its constructor. That of a frozen dataclass makes a
call for each field, which is most of the time that it takes to open a large graph.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

T = TypeVar("T")
R = TypeVar("R", bound="Record")
# `Record` has the methods that this leaves out. Generating them for each class would slow down the launch.
_bare_dataclass = dataclasses.dataclass(slots=True, init=False, repr=False, eq=False)


@_bare_dataclass
class _Bytes:
    """What a record remembers of its bytes. `codec.py` is the only reader of these."""

    # The arguments with which the decoder made the record, or the one that it is a changed copy of.
    _origin: tuple[Any, ...] | None = dataclasses.field(default=None, kw_only=True)
    # The record's message, if that is known without encoding.
    _message: Any = dataclasses.field(default=None, init=False)


class Record(_Bytes):
    """One ONNX message. A subclass declares, with `proto_field`, the fields that onnxgraft knows."""

    __slots__ = ()

    LIST_TAGS: ClassVar[tuple[int, ...]] = ()  # of lists of scalars that can be long; see `long_lists.py`
    KEPT_ITEMS: ClassVar[int] = 0  # how many items at the start of a long list stay in memory
    SHARED_BELOW: ClassVar[int] = 0  # bytes; equal messages that are shorter may decode to one record
    # These are set by `record_class`. The arguments are those of the constructor, and end with `_origin`.
    __dataclass_fields__: ClassVar[dict[str, Any]]
    POSITIONS: ClassVar[dict[str, int]]  # of each argument
    get_arguments: ClassVar[Callable[[Any], tuple[Any, ...]]]

    def is_shareable(self) -> bool:
        """Whether this one object may stand for equal messages, which is safe if it has no identity."""
        return True

    def __setattr__(self, name: str, value: object) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")

    def __delattr__(self, name: str) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot delete field {name!r}")

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), type(self).get_arguments(self)

    def __repr__(self) -> str:
        fields = (f"{name}={getattr(self, name)!r}" for name in self.POSITIONS if name != "_origin")
        return f"{type(self).__name__}({', '.join(fields)})"


def proto_field(number: int, default: T, *, bare_name: bool = False) -> T:
    """Declare a record's field by its protobuf number. The field's annotation decides how it is encoded.

    With `bare_name`, the field holds records, but each is written as just its name.
    """
    return dataclasses.field(default=default, metadata={"number": number, "bare_name": bare_name})


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(dataclasses.field,))
def record_class(cls: type[R]) -> type[R]:
    """Make a subclass of `Record` a dataclass. Each of its fields must have a default."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # `dataclass` is slow to make one up
    cls = _bare_dataclass(cls)
    origin, message, *fields = dataclasses.fields(cls)
    names = [field.name for field in (*fields, origin)]
    cls.POSITIONS = {name: position for position, name in enumerate(names)}
    cls.get_arguments = operator.attrgetter(*names)
    cls.__new__ = staticmethod(_make_constructor(cls, [*fields, origin, message]))  # type: ignore[assignment]
    return cls


def default_argument(field: dataclasses.Field[Any]) -> Any:
    """What the constructor gets for a field that is left out. `...` makes it call the field's factory."""
    return ... if field.default is dataclasses.MISSING else field.default


def _make_constructor(cls: type[R], fields: list[dataclasses.Field[Any]]) -> Callable[..., R]:
    """Make a `__new__` that fills an object of a subclass that is not frozen, and then gives it its class."""
    thawing = {"__slots__": (), "__setattr__": object.__setattr__, "__delattr__": object.__delattr__}
    thawed = type(cls.__name__, (cls,), thawing)
    scope: dict[str, Any] = {"__name__": cls.__module__, "allocate": object.__new__, "Thawed": thawed}
    lines = [f"def __new__(cls, {', '.join(field.name for field in fields)}):", "self = allocate(Thawed)"]
    for field in fields:
        name = value = field.name
        if default_argument(field) is ...:
            scope[f"make_{name}"] = field.default_factory
            value = f"make_{name}() if {name} is ... else {name}"
        lines.append(f"self.{name} = {value}")
    if hasattr(cls, "__post_init__"):
        lines.append("self.__post_init__()")
    lines += "self.__class__ = cls", "return self"
    exec("\n    ".join(lines), scope)
    constructor: Callable[..., R] = scope["__new__"]
    constructor.__defaults__ = tuple(map(default_argument, fields))
    constructor.__qualname__ = cls.__name__
    return constructor
