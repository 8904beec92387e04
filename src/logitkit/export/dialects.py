"""Where the databases differ, beyond what sqlglot translates. In a template, {x} is a column."""

from typing import NamedTuple

_ZONE = ":[0-9][0-9].*(Z|[-+][0-9][0-9])"
_LATERAL = "CROSS JOIN LATERAL (\n  SELECT\n{columns}\n) AS {name}"


class Dialect(NamedTuple):
    """`number` is a column as a double, and NULL where it is none. `seconds` is a time from 1970,
    where one with no zone is UTC. `stage` joins columns that are worked out once for each row; left
    to themselves, engines would work them out again at each use.

    One that `aborts` does so where a product overflows. A `decimal` one takes 0.1 as a decimal.
    """

    name: str
    number: str
    seconds: str
    text: str = "CAST({x} AS TEXT)"
    stage: str = _LATERAL
    aborts: bool = False
    decimal: bool = True
    barred: tuple[str, ...] = ()  # in a name, where no quoting makes them plain text


_EACH = [
    Dialect(
        "sqlite",
        "CASE WHEN CAST({x} AS REAL) = {x} THEN CAST({x} AS REAL) END",  # it casts any text to 0
        "ROUND(86400 * (JULIANDAY(CASE WHEN {x} GLOB '*:*[-+][0-9][0-9]' THEN {x} || ':00' "
        "WHEN {x} GLOB '*:*[-+][0-9][0-9][0-9][0-9]' "
        "THEN SUBSTR({x}, 1, LENGTH({x}) - 2) || ':' || SUBSTR({x}, -2) "
        "ELSE {x} END) - 2440587.5), 3)",
        decimal=False,
    ),
    Dialect(
        "duckdb",
        "NULLIF(CAST({x} AS DOUBLE), CAST('NaN' AS DOUBLE))",
        f"CASE WHEN REGEXP_MATCHES(CAST({{x}} AS TEXT), '{_ZONE}') "
        "THEN EPOCH(CAST({x} AS TIMESTAMPTZ)) ELSE EPOCH(CAST({x} AS TIMESTAMP)) END",
    ),
    Dialect(
        "postgres",
        "NULLIF(CAST({x} AS DOUBLE PRECISION), 'NaN')",
        f"CAST(CASE WHEN CAST({{x}} AS TEXT) ~ '{_ZONE}' "
        "THEN EXTRACT(EPOCH FROM CAST({x} AS TIMESTAMPTZ)) "
        "ELSE EXTRACT(EPOCH FROM CAST({x} AS TIMESTAMP)) END AS DOUBLE PRECISION)",
        stage=_LATERAL.replace("\n)", "\n  OFFSET 0\n)"),
        aborts=True,
        decimal=False,
    ),
    Dialect(
        "mysql",
        "CASE WHEN CAST({x} AS CHAR) REGEXP '^ *[-+]?[.]?[0-9]' THEN CAST({x} AS DOUBLE) END",
        "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {x}) / 1e6",
        "CAST(CAST({x} AS CHAR) AS BINARY)",  # or it would ignore case and accents
        aborts=True,
    ),
    Dialect(
        "spark",
        "NULLIF(CAST({x} AS DOUBLE), CAST('NaN' AS DOUBLE))",
        "TIMESTAMPDIFF(MILLISECOND, TIMESTAMP_NTZ '1970-01-01', CAST({x} AS TIMESTAMP_NTZ)) / 1e3",
        "CAST({x} AS STRING)",
        barred=("${",),
    ),
    Dialect(
        "snowflake",
        "NULLIF(CAST({x} AS DOUBLE), CAST('NaN' AS DOUBLE))",
        "CAST(DATE_PART(EPOCH_MILLISECOND, CAST({x} AS TIMESTAMP_NTZ)) AS DOUBLE) / 1000",
    ),
    Dialect(
        "bigquery",
        "IF(IS_NAN(CAST({x} AS FLOAT64)), NULL, CAST({x} AS FLOAT64))",
        "UNIX_MICROS(CAST({x} AS TIMESTAMP)) / 1e6",
        "CAST({x} AS STRING)",
        "CROSS JOIN UNNEST([STRUCT(\n{columns}\n)]) AS {name}",
        aborts=True,
        decimal=False,
        barred=("\\", "`", "\n"),
    ),
]
DIALECTS = {dialect.name: dialect for dialect in _EACH} | {"postgresql": _EACH[2]}
