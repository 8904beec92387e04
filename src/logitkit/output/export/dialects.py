"""Where the databases differ, beyond what sqlglot translates. In a template, {x} is a column."""

from typing import NamedTuple

# Matches a timestamp that has a time zone, such as 12:30Z or 12:30:00+01.
_ZONE = ":[0-9][0-9].*(Z|[-+][0-9][0-9])"

# Matches the whole text of a decimal number, with any padding.
_NUMBER = "^ *[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)? *$"

# The usual way to compute columns once for each row.
_LATERAL = "CROSS JOIN LATERAL (\n  SELECT\n{columns}\n) AS {name}"


class Dialect(NamedTuple):
    """One database's SQL templates and limits.

    Attributes:
        name: sqlglot's name for the dialect.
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
        barred: Strings that a name cannot contain, as no quoting makes them plain text.
        unfit: A pattern of the characters that an alias cannot have.
        longest: The longest query that the database takes, in bytes.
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
    barred: tuple[str, ...] = ()
    unfit: str = ""
    longest: int | None = None


def _write_number_template(is_single: str, text: str, double: str, cast: str) -> str:
    """Return the template of a number, where a float32 is the decimal that it prints as.

    Args:
        is_single: The template of the test that a column is a float32.
        text: The name of the database's type for text.
        double: The name of its type for doubles.
        cast: The function that converts any other column.
    """
    printed = f"CAST(CAST({{x}} AS {text}) AS {double})"
    value = f"CASE WHEN {is_single} THEN {printed} ELSE {cast}({{x}} AS {double}) END"
    return f"NULLIF({value}, CAST('NaN' AS {double}))"


# SQLite's JULIANDAY needs a time zone as +01:00, so +01 and +0100 are rewritten. 2440587.5 is the
# Julian day at the start of 1970.
_SQLITE_SECONDS = (
    "ROUND(86400 * (JULIANDAY(CASE WHEN {x} GLOB '*:*[-+][0-9][0-9]' THEN {x} || ':00' "
    "WHEN {x} GLOB '*:*[-+][0-9][0-9][0-9][0-9]' "
    "THEN SUBSTR({x}, 1, LENGTH({x}) - 2) || ':' || SUBSTR({x}, -2) "
    "ELSE {x} END) - 2440587.5), 3)"
)

_POSTGRES_CAST = _write_number_template(
    is_single="PG_TYPEOF({x}) = 'real'::REGTYPE", text="TEXT", double="FLOAT8", cast="CAST"
)

_ALL_DIALECTS = [
    Dialect(
        name="sqlite",
        # SQLite casts any text to 0, so the cast is compared with the original.
        number="CASE WHEN CAST({x} AS REAL) = {x} THEN CAST({x} AS REAL) END",
        seconds=_SQLITE_SECONDS,
        character="CHAR({})",
        has="{x} GLOB '*{characters}*'",
        decimal=False,
    ),
    Dialect(
        name="duckdb",
        number=_write_number_template(
            is_single="TYPEOF({x}) = 'FLOAT'", text="TEXT", double="DOUBLE", cast="TRY_CAST"
        ),
        seconds=(
            f"CASE WHEN REGEXP_MATCHES(CAST({{x}} AS TEXT), '{_ZONE}') "
            "THEN EPOCH(CAST({x} AS TIMESTAMPTZ)) ELSE EPOCH(CAST({x} AS TIMESTAMP)) END"
        ),
        has="REGEXP_MATCHES({x}, '{characters}')",
    ),
    Dialect(
        name="postgres",
        # Casting text that is not a number would abort the query.
        number=f"CASE WHEN CAST({{x}} AS TEXT) ~ '{_NUMBER}' THEN {_POSTGRES_CAST} END",
        seconds=(
            f"CAST(CASE WHEN CAST({{x}} AS TEXT) ~ '{_ZONE}' "
            "THEN EXTRACT(EPOCH FROM CAST({x} AS TIMESTAMPTZ)) "
            "ELSE EXTRACT(EPOCH FROM CAST({x} AS TIMESTAMP)) END AS DOUBLE PRECISION)"
        ),
        # OFFSET 0 keeps the planner from copying the columns' expressions to each use.
        stage=_LATERAL.replace("\n)", "\n  OFFSET 0\n)"),
        has="{x} ~ '{characters}'",
        aborts=True,
        decimal=False,
    ),
    Dialect(
        name="mysql",
        number=(
            "CASE WHEN CAST({x} AS CHAR) REGEXP '^ *[-+]?[.]?[0-9]' "
            "THEN CAST(CAST({x} AS CHAR) AS DOUBLE) END"
        ),
        seconds="TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {x}) / 1e6",
        text="CAST({x} AS CHAR)",
        character="CHAR({} USING utf8mb4)",
        has="REGEXP_LIKE({x}, '{characters}', 'c')",
        exactly="CAST({x} AS BINARY)",  # or it would ignore case and accents
        aborts=True,
    ),
    Dialect(
        name="spark",
        number=_write_number_template(
            is_single="TYPEOF({x}) = 'float'", text="STRING", double="DOUBLE", cast="TRY_CAST"
        ),
        seconds=(
            "TIMESTAMPDIFF(MILLISECOND, TIMESTAMP_NTZ '1970-01-01', CAST({x} AS TIMESTAMP_NTZ))"
            " / 1e3"
        ),
        text="CAST({x} AS STRING)",
        barred=("${",),
    ),
    Dialect(
        name="snowflake",
        number="NULLIF(TRY_TO_DOUBLE(TO_VARCHAR({x})), CAST('NaN' AS DOUBLE))",
        seconds="CAST(DATE_PART(EPOCH_MILLISECOND, CAST({x} AS TIMESTAMP_NTZ)) AS DOUBLE) / 1000",
    ),
    Dialect(
        name="bigquery",
        number="IF(IS_NAN(SAFE_CAST({x} AS FLOAT64)), NULL, SAFE_CAST({x} AS FLOAT64))",
        seconds="UNIX_MICROS(CAST({x} AS TIMESTAMP)) / 1e6",
        text="CAST({x} AS STRING)",
        stage="CROSS JOIN UNNEST([STRUCT(\n{columns}\n)]) AS {name}",
        aborts=True,
        decimal=False,
        barred=("\\", "`", "\n"),
        unfit=r"\W",
        longest=1_024_000,
    ),
]
DIALECTS = {dialect.name: dialect for dialect in _ALL_DIALECTS}
DIALECTS["postgresql"] = DIALECTS["postgres"]
