"""The model file: a record's fields as the named arrays of an .npz archive.

The names derive from the fields of the records. Renaming a field or changing its
meaning therefore needs a new `FORMAT_VERSION` and a step in `migrations.py`.
"""

import io
import math
import os
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from .._utils.atomic import open_atomic
from .._utils.validation import check_number, require
from .additive import AdditivePredictor  # noqa: F401 (registers its kind)
from .convolutional import ConvolutionalPredictor  # noqa: F401
from .migrations import MIGRATIONS, Values, has_prefix, pop_value, require_empty
from .predictor import Predictor
from .schema import FieldSpec, Record

FORMAT_VERSION = 4
VERSION_KEY = "skfacebayes_format"
MAX_UNPACKED_BYTES = 2**28
MAX_ARRAYS = 2000


def _flatten_record(
    record: Record, prefix: str, predictors: list[Predictor]
) -> Iterator[tuple[str, Any]]:
    """Yield the dotted names and values. A predictor is an index into `predictors`."""
    if record.kind:
        yield f"{prefix}kind", record.kind
    for spec in record.field_specs:
        name, value = prefix + spec.name, getattr(record, spec.name)
        if spec.repeated:
            for index, item in enumerate(value):
                yield from _flatten_record(item, f"{name}.{index}.", predictors)
        elif isinstance(value, Predictor):
            if value not in predictors:
                predictors.append(value)
            yield name, predictors.index(value)
        elif isinstance(value, Record):
            yield from _flatten_record(value, f"{name}.", predictors)
        elif value is not None:
            yield name, value


def write_record(path: str | os.PathLike[str], record: Record) -> None:
    """Write `record` in the current format, replacing `path` atomically."""
    predictors: list[Predictor] = []
    values: Values = {VERSION_KEY: FORMAT_VERSION}
    values.update(_flatten_record(record, "", predictors))
    for index, predictor in enumerate(predictors):
        values.update(_flatten_record(predictor, f"predictors.{index}.", []))
    with open_atomic(path) as file:
        np.savez_compressed(file, **values)


class _RecordParser:
    """Build records from dotted names, and remove those names from `values`."""

    def __init__(self, values: Values) -> None:
        self._values = values
        self._predictors = self._parse_tuple(Predictor, "predictors")

    def _parse_tuple(self, item_type: Any, name: str) -> tuple[Any, ...]:
        items: list[Record] = []
        while has_prefix(self._values, prefix := f"{name}.{len(items)}."):
            items.append(self.parse_record(item_type, prefix))
        return tuple(items)

    def _parse_field(self, spec: FieldSpec, name: str) -> Any:
        if spec.repeated:
            return self._parse_tuple(spec.type, name)
        if not (isinstance(spec.type, type) and issubclass(spec.type, Record)):
            if spec.optional and name not in self._values:
                return None
            return pop_value(self._values, name)
        if issubclass(spec.type, Predictor):
            index = pop_value(self._values, name)
            check_number(name, index, 0, len(self._predictors) - 1, integer=True)
            return self._predictors[index]
        return self.parse_record(spec.type, f"{name}.")

    def parse_record(self, record_type: Any, prefix: str) -> Any:
        if kinds := getattr(record_type, "kinds", None):
            kind = pop_value(self._values, f"{prefix}kind")
            require(
                isinstance(kind, str) and kind in kinds,
                f"`{prefix}kind` is {kind!r}, which a newer skfacebayes may support",
            )
            record_type = kinds[kind]
        fields = {
            spec.name: self._parse_field(spec, prefix + spec.name)
            for spec in record_type.field_specs
        }
        return record_type(**fields)


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Any:
    """Read an array or scalar. Unlike `numpy.load`, never allocate from its header."""
    require(
        member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED),
        f"{member.filename} has a compression method that NumPy does not write",
    )
    with archive.open(member) as stream:
        data = stream.read(member.file_size)
    file = io.BytesIO(data)
    version = np.lib.format.read_magic(file)
    require(version == (1, 0), f"{member.filename} has the header version {version}")
    shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
    require(
        dtype.kind in "buifU" and dtype.itemsize,
        f"{member.filename} has the dtype {dtype}",
    )
    array = np.frombuffer(data, dtype, math.prod(shape), file.tell())
    if not shape:
        return array.item()
    array = array.reshape(shape, order="F" if fortran_order else "C")
    return np.require(array, requirements=["C", "A"])


def _read_archive(file: IO[bytes]) -> tuple[int, Values]:
    """Return the format version of an archive, and its other values."""
    with zipfile.ZipFile(file) as archive:
        members = {m.filename.removesuffix(".npy"): m for m in archive.infolist()}
        require(VERSION_KEY in members, "skfacebayes did not write it")
        require(len(members) <= MAX_ARRAYS, f"it has more than {MAX_ARRAYS} arrays")
        require(
            sum(member.file_size for member in members.values()) <= MAX_UNPACKED_BYTES,
            f"it exceeds the limit of {MAX_UNPACKED_BYTES >> 20} MiB unpacked",
        )
        version = _read_array(archive, members.pop(VERSION_KEY))
        check_number(VERSION_KEY, version, 1, integer=True)
        require(
            version <= FORMAT_VERSION,
            f"its format is {version} and this release reads up to {FORMAT_VERSION}; "
            "a newer skfacebayes may open it",
        )
        return version, {name: _read_array(archive, m) for name, m in members.items()}


def read_record[Result: Record](file: IO[bytes], record_type: type[Result]) -> Result:
    """Read a file of any format up to the current one."""
    file_version, values = _read_archive(file)
    for version in range(file_version, FORMAT_VERSION):
        values = MIGRATIONS[version](values)
    record = _RecordParser(values).parse_record(record_type, "")
    require_empty(values)
    return record
