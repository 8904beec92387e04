"""A data frame from one of R's files, with its factors, dates and haven's value labels."""

import codecs
import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from logitkit.errors import InputError, format_list, quote, refuse_unknown
from logitkit.messages import option
from logitkit.tables.io.cells import Cells, Input, Part, from_arrow, from_numpy, from_objects
from logitkit.tables.io.file import File
from logitkit.tables.io.layout import map_original_names, resolve_column_names
from logitkit.tables.io.value_labels import attach_labels
from logitkit.tables.io.vectors import measure_vectors

_REPEAT = "\x1f"  # follows a name that an earlier column has, and is in no real name
_PER_DAY = {"secs": 86_400, "mins": 1_440, "hours": 24, "days": 1, "weeks": 1 / 7}


class _Frame(NamedTuple):
    columns: Mapping[str, Any]


class _Column(NamedTuple):
    cells: Cells
    value_labels: Mapping[Any, str] = {}


def open_r_data(file: File) -> Input:
    frame = _choose_frame(_read(file), file)
    written = [name.partition(_REPEAT)[0] for name in frame.columns]
    names = resolve_column_names(written, file.options, file.expected)
    columns = _convert_columns(dict(zip(names, frame.columns.values(), strict=True)))
    cells = {name: column.cells for name, column in columns.items()}
    lines = np.arange(1, len(next(iter(cells.values())).gaps()) + 1)
    return Input(
        names,
        [partial(Part, cells, lines, "row {}" + file.suffix)],
        written=map_original_names(written),
        value_labels={
            n: column.value_labels for n, column in columns.items() if column.value_labels
        },
        vectors=measure_vectors(cells),
    )


def _read(file: File) -> Any:
    try:
        import rdata
    except ImportError:
        raise InputError("R's files need rdata. Install logitkit with its r extra.") from None
    constructors: Any = {
        "data.frame": lambda columns, _: _Frame(columns),
        "factor": partial(_make_factor, False),
        "ordered": partial(_make_factor, True),
        "Date": lambda days, _: _Column(Cells(_as_floats(days), kind="date")),
        "POSIXct": lambda seconds, _: _Column(Cells(_as_floats(seconds) / 86_400, kind="date")),
        "difftime": lambda n, about: _Column(Cells(_as_floats(n) / _PER_DAY[about["units"][0]])),
        "integer64": lambda bits, _: _make_long_integers(np.asarray(bits, float).view(np.int64)),
        "haven_labelled": _make_labelled,
    }
    with file.open() as stream, warnings.catch_warnings(action="ignore"):  # of other classes
        content = stream.read()
        try:
            parsed = rdata.parser.parse_data(
                content, extension=".rda" if content[:2] == b"RD" else ".rds"
            )
            _keep_names(parsed.object)
            encoding = file.options.encoding or _choose_encoding(parsed.extra.encoding)
            return rdata.conversion.convert(parsed, constructors, default_encoding=encoding)
        except Exception as error:  # rdata fails alike on damage and on what it does not support
            raise InputError(
                f"Cannot read {file.name} as an R file. If it holds functions, models or other "
                "objects beside the data, save the data frame alone in R, with saveRDS(data, "
                f'"data.rds"). If not, check that it is whole, and that {option("format")} is '
                "right."
            ) from error


def _choose_encoding(native: str | None) -> str:
    """Return the encoding of text that is not marked: the one that R ran in, if the file says."""
    is_ascii = native is None or codecs.lookup(native).name == "ascii"
    return "utf-8" if is_ascii else str(native)


def _keep_names(node: Any) -> None:
    """Change a parsed object in place, so that rdata's conversion loses none of its names.

    It would keep only the last of two columns with one name, and would drop the labels of text.
    """
    from rdata.parser import RObjectType

    attributes = dict(_list_pairs(node.attributes))
    if (labels := attributes.get("labels")) and labels.info.type == RObjectType.STR:
        labels.info.type = RObjectType.VEC  # a named list becomes a dict
    if node.info.type == RObjectType.LIST:
        for _, each in _list_pairs(node):
            _keep_names(each)
    elif node.info.type == RObjectType.VEC:
        seen, names = set(), attributes.get("names")
        for place, name in enumerate(
            names.value if names and names.info.type == RObjectType.STR else ()
        ):
            if name.value in seen:
                name.value = (name.value or b"") + f"{_REPEAT}{place}".encode()
            seen.add(name.value)
        for each in node.value:
            _keep_names(each)


def _list_pairs(node: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name and the value of each item in one of R's linked lists."""
    while node is not None and node.tag is not None:
        symbol = node.tag.referenced_object or node.tag
        value, node = node.value
        yield symbol.value.value.decode(errors="replace"), value


def _choose_frame(content: Any, file: File) -> _Frame:
    if isinstance(content, _Frame):
        return content
    named = content.items() if isinstance(content, dict) else ()
    frames = {str(name): each for name, each in named if isinstance(each, _Frame)}
    if not frames:
        raise InputError(f"{file.name} holds no data frame. Save one, as from as.data.frame().")
    chosen = file.options.sheet
    if chosen is None and len(frames) > 1:
        choices = format_list(map(quote, frames))
        raise InputError(
            f"{file.name} holds the data frames {choices}. Name one with {option('sheet')}."
        )
    if chosen is not None and chosen not in frames:
        raise refuse_unknown("data frame", chosen, frames)
    return frames[chosen or next(iter(frames))]


def _as_floats(values: Any) -> Any:
    return np.ma.filled(np.ma.asarray(values, float), np.nan)


def _convert_columns(stored: Mapping[str, Any]) -> dict[str, _Column]:
    """Return the columns. One that is itself a table, as a POSIXlt is, becomes a nested column,
    which is refused only if the model uses it."""
    if not stored:
        raise InputError("The table is empty: it has no columns.")
    flat = {
        name: _as_column(values)
        for name, values in stored.items()
        if not isinstance(values, dict | _Frame)
    }
    if not flat:
        raise InputError(
            f"The column {quote(next(iter(stored)))} is itself a table. Unnest it in R."
        )
    rows = len(next(iter(flat.values())).cells.gaps())
    nested = _Column(Cells(np.zeros(rows), pa.repeat("[…]", rows), kind="nested"))
    return {name: flat.get(name, nested) for name in stored}


def _as_column(values: Any) -> _Column:
    if isinstance(values, _Column):
        return values
    if isinstance(values, list):
        return _Column(from_objects(values))
    array = values if np.ma.isMaskedArray(values) else np.asarray(values)
    if array.ndim == 2 and array.shape[1] > 1:  # a matrix in a frame
        return _Column(from_objects(list(_as_floats(array))))
    return _Column(from_numpy(array.reshape(-1)))


def _make_factor(ordered: bool, codes: Any, about: Mapping[str, Any]) -> _Column:
    indices = pa.array(np.ma.filled(codes, 1) - 1, mask=np.ma.getmaskarray(codes))
    levels = pa.array(about["levels"].tolist(), "string")
    return _Column(
        from_arrow(pa.DictionaryArray.from_arrays(indices, levels, ordered=ordered), True)
    )


def _make_long_integers(values: Any) -> _Column:
    return _Column(from_arrow(pa.array(values, mask=values == np.iinfo(np.int64).min)))


def _mask_declared_missing(values: Any, about: Mapping[str, Any]) -> Any:
    """Return the values with SPSS's user-missing codes masked, which haven keeps as data."""
    if "na_values" not in about and "na_range" not in about:
        return values
    stored = np.ma.getdata(values)
    missing = np.isin(stored, about.get("na_values", []))
    if "na_range" in about and stored.dtype.kind in "if":
        low, high = about["na_range"]
        missing |= (low <= stored) & (stored <= high)
    return np.ma.masked_where(missing, values)


def _make_labelled(values: Any, about: Mapping[str, Any]) -> _Column:
    values = _mask_declared_missing(values, about)
    cells, labels = _as_column(values).cells, about.get("labels")
    if labels is None:
        return _Column(cells)
    if isinstance(labels, dict):
        by_code = {code: str(word) for word, code in labels.items()}
    else:
        words = next(iter(labels.coords.values())).values.tolist()
        by_code = {c: word for c, word in zip(labels.values.tolist(), words, strict=True) if c == c}
    return _Column(attach_labels(cells, values.tolist(), by_code), by_code)
