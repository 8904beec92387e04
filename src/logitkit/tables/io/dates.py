"""How people write dates. A date counts in days from 1970-01-01."""

import math
import re
from datetime import UTC, date, datetime, timedelta

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?i:{'|'.join(_MONTHS)})[A-Za-z]{{0,6}}\.?"
_DAY = r"(?:0?[1-9]|[12]\d|3[01])"
_YEAR = r"(?:\d{4}|\d\d)"
_FORMS = (
    rf"\d{{4}}[-/.年]\d\d?[-/.月]{_DAY}日?",
    rf"{_DAY}[-/]{_DAY}[-/]{_YEAR}",
    rf"\d\d[-/]\d\d?[-/]{_DAY}",
    rf"{_DAY}\.\d\d?\.{_YEAR}",
    rf"{_DAY}[- ]{_MONTH}[- ]{_YEAR}",
    rf"{_MONTH} {_DAY},? \d{{4}}",
)
_TIME = r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([AaPp][Mm])? ?(?:Z|UTC|([-+])(\d\d):?(\d\d)?)?"
DATE = rf"^({'|'.join(_FORMS)})(?:(?:T|,? ){_TIME})?$"
_CENTURY_YEAR, _MONTH_NUMBER = r"(?:19|20)\d\d", r"(?:0[1-9]|1[0-2])"
_PERIODS = (
    rf"{_MONTH}[-/ ']*{_YEAR}|{_YEAR}[-/ ]?{_MONTH}",  # Dec-2018, 18-Dec
    rf"{_CENTURY_YEAR}[-/年mM](?:{_MONTH_NUMBER}|[1-9])月?",  # 2018-12
    rf"(?:{_MONTH_NUMBER}|[1-9])[-/]{_CENTURY_YEAR}",  # 12/2018
    rf"{_CENTURY_YEAR}[- ]?[QqHh][1-4]|[QqHh][1-4][- ]?{_CENTURY_YEAR}",  # 2018Q4
    rf"{_CENTURY_YEAR}{_MONTH_NUMBER}(?:[0-3]\d)?",  # 201812, 20181231
    rf"\d\d?{_MONTH}{_YEAR}(?::[\d:.]+)?",  # SAS's 31DEC2018 and 31DEC2018:23:59:59
)
PERIOD = rf"^(?:{'|'.join(_PERIODS)})$"
ZONE = r":\d\d.*(?:Z|UTC|[-+]\d\d:?(?:\d\d)?)$"
AWAY_FROM_UTC = r":\d\d.*[-+]0*:?0*[1-9][\d:]*$"
# 23/04/11 proves nothing: it may start with the year.
DAY_FIRST = r"^(?:1[3-9]|[23]\d)[-/]\d\d?[-/](?:\d{4}|00|3[2-9]|[4-9]\d)"
MONTH_FIRST = r"^\d\d?[-/.](?:1[3-9]|[23]\d)[-/.]"
YEAR_FIRST = r"^(?:00|3[2-9]|[4-9]\d)[-/]"
EITHER_FIRST = r"^\d\d?[-/]\d\d?[-/]"


def read_date(word: str, order: str, is_local: bool = False) -> float:
    """Return days from 1970, or NaN if the word is no date. `order` settles 01/02/2024. A time with
    a zone is taken to UTC, unless it `is_local`."""
    match = re.match(DATE, word)
    if not match:
        return math.nan
    written, hour, minute, second, half, sign, zone_hour, zone_minute = match.groups()
    a, b, c = re.findall(r"\d+|[A-Za-z]+", written)
    short = order == "ymd" and len(c) <= 2 and re.match(EITHER_FIRST, written)
    if short or (len(a) == 4 and a.isdigit()):
        year, month, day = a, b, c
    elif a.isalpha() or (order == "mdy" and b.isdigit()):
        month, day, year = a, b, c
    else:
        day, month, year = a, b, c
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000  # the POSIX rule
    try:
        number = _MONTHS.index(month[:3].lower()) + 1 if month.isalpha() else int(month)
        days = (date(century + int(year), number, int(day)) - date(1970, 1, 1)).days
    except ValueError:
        return math.nan
    hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour or 0)
    zone = 0 if is_local else int(zone_hour or 0) * 60 + int(zone_minute or 0)
    zone *= -1 if sign == "-" else 1
    return days + ((hours * 60 + int(minute or 0) - zone) * 60 + float(second or 0)) / 86400


def write_date(days: float) -> str:
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(days=days)
    return moment.strftime("%Y-%m-%d %H:%M:%S" if days % 1 else "%Y-%m-%d")
