"""The model file: versioned JSON, checked when it is opened. It holds data, and never code."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from logitkit import files
from logitkit.engine.linalg import Array
from logitkit.errors import InputError
from logitkit.messages import option
from logitkit.model.equation import Equation
from logitkit.model.feature_record import FeatureRecord
from logitkit.model.formula.variables import Numbers
from logitkit.model.migrations import migrate
from logitkit.model.results import Results
from logitkit.model.soundness import check, require
from logitkit.tables.io.names import Lazy

# The mark by which a file is known to be a model.
FORMAT = "logitkit model"
# The version that is written. `migrations` brings older files up to it.
VERSION = 4
# Some editors put this at the start of a UTF-8 file.
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class _Header(msgspec.Struct):
    """The fields that every version has, which are read before the rest."""

    format: str = ""
    version: int = 0


class _File(_Header, kw_only=True, forbid_unknown_fields=True):
    equation: Equation
    results: Results


def encode_model(equation: Equation, results: Results) -> bytes:
    """Return the content of a model's file."""
    content = _File(FORMAT, VERSION, equation=equation, results=results)
    return msgspec.json.encode(content, enc_hook=_encode_value) + b"\n"


def _encode_value(value: Array | Numbers | Lazy[Any]) -> Any:
    """Return a value of a type that msgspec does not know as a dict or a list."""
    if isinstance(value, Numbers):
        return value.made
    return list(value) if isinstance(value, Lazy) else value.tolist()


def load(
    path: files.PathLike, record_kinds: Mapping[str, type[FeatureRecord]]
) -> tuple[Equation, Results]:
    """Return the model in a file, given the kind of record that each feature has."""
    try:
        content = Path(path).expanduser().read_bytes().removeprefix(_BYTE_ORDER_MARK)
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}.") from error
    try:
        version = _read_version(content, path)
        if version < VERSION:
            content = migrate(content, version)
        file = msgspec.json.decode(content, type=_File, dec_hook=_decode_array)
        unknown = file.results.features.keys() - record_kinds.keys()
        if unknown:
            raise InputError(f"{path} needs {min(unknown)!r}, a feature that this logitkit lacks.")
        records = (
            msgspec.convert(fields, record_kinds[feature], dec_hook=_decode_array)
            for feature, fields in file.results.features.items()
        )
        results = file.results.add_records(*records)
        check(file.equation, results)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise InputError(f"The model {path} is damaged: {error}. Fit and save it again.") from error
    return file.equation, results


def _read_version(content: bytes, path: files.PathLike) -> int:
    """Return the file's version, or raise an error if it is not a model that can be read."""
    is_json_object = content.lstrip()[:1] == b"{"
    header = msgspec.json.decode(content, type=_Header) if is_json_object else _Header()
    if header.format != FORMAT:
        raise InputError(
            f"{path} is not a logitkit model. Save one with "
            f"{option('out', 'MODEL.json', command='fit')}."
        )
    if header.version > VERSION:
        raise InputError(
            f"{path} has model format {header.version}, which is newer than this logitkit "
            f"reads ({VERSION}). Upgrade logitkit."
        )
    require(header.version >= 1, "its version")
    return header.version


def _decode_array(wanted: type, values: Any) -> Any:
    """Return nested lists as an array of floats, in which JSON's null becomes NaN."""
    return np.array(values, float)
