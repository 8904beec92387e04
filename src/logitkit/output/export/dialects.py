"""Where the databases differ, beyond what sqlglot translates. In a template, {x} is a column."""

from typing import NamedTuple

_ZONE = ":[0-9][0-9].*(Z|[-+][0-9][0-9])"
_NUMBER = "^ *[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)? *$"
_LATERAL = "CROSS JOIN LATERAL (\n  SELECT\n{columns}\n) AS {name}"


class Dialect(NamedTuple):
    """One database's SQL templates and limits.

    Attributes:
        number: A column as a double, or NULL where it is not a number.
        seconds: A timestamp as seconds since 1970. One with no time zone is UTC.
        text: A column as text.
        stage: A join of {columns} that are computed once for each row. Engines would otherwise
            compute them again at each use.
        character: The character with a given code.
        has: Whether text contains any of a class of {characters}.
        exactly: Text in a form that compares byte by byte.
        aborts: Whether an overflow aborts the query.
        decimal: Whether a literal such as 0.1 is a decimal, and not a double.
    """

    name: str
    number: str
    seconds: str
    text: str = "CAST({x} AS TEXT)"
    stage: str = _LATERAL
    character: str = "CHR({})"
    has: str = "REGEXP_INSTR({x}, '{characters}') > 0"
    exactly: str = "{x}"
    aborts: bool = False
    decimal: bool = True
    barred: tuple[str, ...] = ()  # in a name, where no quoting makes them plain text
    unfit: str = ""  # a pattern of the characters that an alias cannot have
    longest: int | None = None  # query, in bytes


def _write_number_template(is_single: str, text: str, double: str, cast: str) -> str:
    """Return the template of a number, where a float32 is the decimal that it prints as. `cast` is
    the function that converts any other column."""
    printed = f"CAST(CAST({{x}} AS {text}) AS {double})"
    value = f"CASE WHEN {is_single} THEN {printed} ELSE {cast}({{x}} AS {double}) END"
    return f"NULLIF({value}, CAST('NaN' AS {double}))"


_ALL_DIALECTS = [
    Dialect(
        "sqlite",
        "CASE WHEN CAST({x} AS REAL) = {x} THEN CAST({x} AS REAL) END",  # it casts any text to 0
        "ROUND(86400 * (JULIANDAY(CASE WHEN {x} GLOB '*:*[-+][0-9][0-9]' THEN {x} || ':00' "
        "WHEN {x} GLOB '*:*[-+][0-9][0-9][0-9][0-9]' "
        "THEN SUBSTR({x}, 1, LENGTH({x}) - 2) || ':' || SUBSTR({x}, -2) "
        "ELSE {x} END) - 2440587.5), 3)",
        character="CHAR({})",
        has="{x} GLOB '*{characters}*'",
        decimal=False,
    ),
    Dialect(
        "duckdb",
        _write_number_template("TYPEOF({x}) = 'FLOAT'", "TEXT", "DOUBLE", "TRY_CAST"),
        f"CASE WHEN REGEXP_MATCHES(CAST({{x}} AS TEXT), '{_ZONE}') "
        "THEN EPOCH(CAST({x} AS TIMESTAMPTZ)) ELSE EPOCH(CAST({x} AS TIMESTAMP)) END",
        has="REGEXP_MATCHES({x}, '{characters}')",
    ),
    Dialect(
        "postgres",
        f"CASE WHEN CAST({{x}} AS TEXT) ~ '{_NUMBER}' THEN "  # or other text would abort the query
        + _write_number_template("PG_TYPEOF({x}) = 'real'::REGTYPE", "TEXT", "FLOAT8", "CAST")
        + " END",
        f"CAST(CASE WHEN CAST({{x}} AS TEXT) ~ '{_ZONE}' "
        "THEN EXTRACT(EPOCH FROM CAST({x} AS TIMESTAMPTZ)) "
        "ELSE EXTRACT(EPOCH FROM CAST({x} AS TIMESTAMP)) END AS DOUBLE PRECISION)",
        stage=_LATERAL.replace("\n)", "\n  OFFSET 0\n)"),
        has="{x} ~ '{characters}'",
        aborts=True,
        decimal=False,
    ),
    Dialect(
        "mysql",
        "CASE WHEN CAST({x} AS CHAR) REGEXP '^ *[-+]?[.]?[0-9]' "
        "THEN CAST(CAST({x} AS CHAR) AS DOUBLE) END",
        "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {x}) / 1e6",
        "CAST({x} AS CHAR)",
        character="CHAR({} USING utf8mb4)",
        has="REGEXP_LIKE({x}, '{characters}', 'c')",
        exactly="CAST({x} AS BINARY)",  # or it would ignore case and accents
        aborts=True,
    ),
    Dialect(
        "spark",
        _write_number_template("TYPEOF({x}) = 'float'", "STRING", "DOUBLE", "TRY_CAST"),
        "TIMESTAMPDIFF(MILLISECOND, TIMESTAMP_NTZ '1970-01-01', CAST({x} AS TIMESTAMP_NTZ)) / 1e3",
        "CAST({x} AS STRING)",
        barred=("${",),
    ),
    Dialect(
        "snowflake",
        "NULLIF(TRY_TO_DOUBLE(TO_VARCHAR({x})), CAST('NaN' AS DOUBLE))",
        "CAST(DATE_PART(EPOCH_MILLISECOND, CAST({x} AS TIMESTAMP_NTZ)) AS DOUBLE) / 1000",
    ),
    Dialect(
        "bigquery",
        "IF(IS_NAN(SAFE_CAST({x} AS FLOAT64)), NULL, SAFE_CAST({x} AS FLOAT64))",
        "UNIX_MICROS(CAST({x} AS TIMESTAMP)) / 1e6",
        "CAST({x} AS STRING)",
        "CROSS JOIN UNNEST([STRUCT(\n{columns}\n)]) AS {name}",
        aborts=True,
        decimal=False,
        barred=("\\", "`", "\n"),
        unfit=r"\W",
        longest=1_024_000,
    ),
]
DIALECTS = {dialect.name: dialect for dialect in _ALL_DIALECTS} | {"postgresql": _ALL_DIALECTS[2]}
