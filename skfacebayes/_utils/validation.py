"""Validation of arguments and of the contents of model files."""

from numbers import Integral, Real
from typing import Any

import numpy as np

MAX_VALUE = 1e9  # of a model's numbers, so that no sum of them overflows


def require(condition: object, message: str) -> None:
    """Raise `ValueError` with `message` unless `condition` is true."""
    if not condition:
        raise ValueError(message)


def describe_error(error: BaseException) -> str:
    """Return the message of `error`, or its type if the message is empty."""
    name = "out of memory" if isinstance(error, MemoryError) else type(error).__name__
    return str(error) or name


def check_number(
    name: str,
    value: Any,
    minimum: float = -np.inf,
    maximum: float = np.inf,
    *,
    integer: bool = False,
) -> None:
    """Require a number from `minimum` to `maximum`, which excludes NaN."""
    # The built-in types come first, because abstract classes are slow to test.
    types = (int, Integral) if integer else (float, int, Real)
    number: Any = value
    is_number = isinstance(value, types) and not isinstance(value, bool)
    if is_number and minimum <= number <= maximum:
        return
    expected = "an integer" if integer else "a number"
    if maximum < np.inf:
        expected += f" from {minimum:g} to {maximum:g}"
    elif minimum > -np.inf:
        expected += f" of {minimum:g} or more"
    error_type = ValueError if is_number else TypeError
    raise error_type(f"`{name}` must be {expected}, not {value!r}")


def check_array(name: str, value: Any, dtype: type, *shape: int | None) -> None:
    """Require a finite C-ordered array. None in `shape` matches any length but 0."""
    require(
        isinstance(value, np.ndarray)
        and value.dtype == dtype
        and value.flags.c_contiguous
        and value.ndim == len(shape)
        and all(
            length > 0 if expected is None else length == expected
            for length, expected in zip(value.shape, shape, strict=True)
        )
        and (value.dtype.kind != "f" or (np.abs(value) < MAX_VALUE).all()),
        f"`{name}` must be a finite {np.dtype(dtype)} array of shape {shape}",
    )
