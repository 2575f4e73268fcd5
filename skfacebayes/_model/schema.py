"""Immutable records whose annotations declare their validation and serialization."""

from dataclasses import dataclass, fields
from types import NoneType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
)

from .._utils.validation import MAX_VALUE, check_array, check_number, require


class Range(NamedTuple):
    """The inclusive limits of a number."""

    minimum: float = -MAX_VALUE
    maximum: float = MAX_VALUE


class Array(NamedTuple):
    """The dtype and the number of dimensions of a non-empty, finite array."""

    dtype: type
    ndim: int


class FieldSpec(NamedTuple):
    """The parsed annotation of one field."""

    name: str
    type: Any  # of the value or, if `repeated`, of each item
    constraint: Range | Array
    optional: bool
    repeated: bool

    def check_value(self, value: Any) -> None:
        name, constraint = self.name, self.constraint
        if isinstance(constraint, Array):
            check_array(name, value, constraint.dtype, *[None] * constraint.ndim)
        elif self.type in (int, float):
            check_number(name, value, *constraint, integer=self.type is int)
        elif get_origin(self.type) is Literal:
            choices = get_args(self.type)
            is_valid = isinstance(value, str) and value in choices
            require(is_valid, f"`{name}` must be one of {choices}, not {value!r}")
        elif not isinstance(value, self.type):
            raise TypeError(f"`{name}` must be a {self.type.__name__}, not {value!r}")


def _parse_annotation(name: str, annotation: Any) -> FieldSpec:
    constraint = Range()
    if get_origin(annotation) is Annotated:
        annotation, constraint = get_args(annotation)
    optional, repeated = NoneType in get_args(annotation), False
    if get_origin(annotation) in (Union, tuple):
        annotation, repeated = get_args(annotation)[0], not optional
    return FieldSpec(name, annotation, constraint, optional, repeated)


@dataclass_transform(frozen_default=True, kw_only_default=True, eq_default=False)
class Record:
    """Base class of the frozen, keyword-only dataclasses that make up a model.

    A field is a bool, str, `Literal`, number, array or record. ``Annotated`` adds a
    `Range` to a number and an `Array` to an array. A field may also be ``T | None``,
    or ``tuple[T, ...]`` of records. `validate` checks the relations between fields.

    A base class that defines its own `kinds` is polymorphic: ``class Child(Base,
    kind="name")`` registers a subclass under the name that model files store.
    """

    kinds: ClassVar[dict[str, type[Record]]]
    kind: ClassVar[str | None] = None
    field_specs: ClassVar[list[FieldSpec]]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        record: Any = dataclass(frozen=True, kw_only=True, eq=False, repr=False)(cls)
        cls.field_specs = [_parse_annotation(f.name, f.type) for f in fields(record)]
        if kind is not None:
            cls.kind, cls.kinds[kind] = kind, cls

    def __post_init__(self) -> None:
        for spec in self.field_specs:
            value = getattr(self, spec.name)
            if value is not None or not spec.optional:
                for item in value if spec.repeated else [value]:
                    spec.check_value(item)
        self.validate()

    def validate(self) -> None:
        """Raise `ValueError` if the fields are inconsistent with each other."""

    def __getstate__(self) -> dict[str, Any]:
        """Omit cached properties, which may hold kernel objects, from pickles."""
        return {s.name: getattr(self, s.name) for s in self.field_specs}
