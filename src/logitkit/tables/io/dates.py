"""How people write dates. A date counts in days from 1970-01-01."""

import math
import re
from datetime import UTC, date, datetime, timedelta

SECONDS_PER_DAY = 86_400
# By the POSIX rule, two-digit years from this one on are in the 1900s, and the rest in the 2000s.
_PIVOT_YEAR = 69

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?i:{'|'.join(_MONTHS)})[A-Za-z]{{0,6}}\.?"
_MONTH_NUMBER = r"(?:0[1-9]|1[0-2])"
_DAY = r"(?:0?[1-9]|[12]\d|3[01])"
_YEAR = r"(?:\d{4}|\d\d)"
_CENTURY_YEAR = r"(?:19|20)\d\d"
_FORMS = (
    rf"\d{{4}}[-/.年]\d\d?[-/.月]{_DAY}日?",  # 2018-12-31
    rf"{_DAY}[-/]{_DAY}[-/]{_YEAR}",  # 31/12/2018, 12/31/18
    rf"\d\d[-/]\d\d?[-/]{_DAY}",  # 98/12/31
    rf"{_DAY}\.\d\d?\.{_YEAR}",  # 31.12.2018
    rf"{_DAY}[- ]{_MONTH}[- ]{_YEAR}",  # 31-Dec-2018
    rf"{_MONTH} {_DAY},? \d{{4}}",  # December 31, 2018
)
_TIME = (
    r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?"  # the hour, the minute and the second
    r" ?([AaPp][Mm])?"
    r" ?(?:Z|UTC|([-+])(\d\d):?(\d\d)?)?"  # the sign, hours and minutes of the offset from UTC
)
# A date, perhaps with a time. Its groups are the date, and then those of the time.
DATE = rf"^({'|'.join(_FORMS)})(?:(?:T|,? ){_TIME})?$"
_PERIODS = (
    rf"{_MONTH}[-/ ']*{_YEAR}|{_YEAR}[-/ ]?{_MONTH}",  # Dec-2018, 18-Dec
    rf"{_CENTURY_YEAR}[-/年mM](?:{_MONTH_NUMBER}|[1-9])月?",  # 2018-12
    rf"(?:{_MONTH_NUMBER}|[1-9])[-/]{_CENTURY_YEAR}",  # 12/2018
    rf"{_CENTURY_YEAR}[- ]?[QqHh][1-4]|[QqHh][1-4][- ]?{_CENTURY_YEAR}",  # 2018Q4
    rf"{_CENTURY_YEAR}{_MONTH_NUMBER}(?:[0-3]\d)?",  # 201812, 20181231
    rf"\d\d?{_MONTH}{_YEAR}(?::[\d:.]+)?",  # SAS's 31DEC2018 and 31DEC2018:23:59:59
)
# A month, a quarter, a half-year or a day, in a form that is not read as a date.
PERIOD = rf"^(?:{'|'.join(_PERIODS)})$"

# The patterns below are for words that match DATE.
# A time with any zone.
ZONE = r":\d\d.*(?:Z|UTC|[-+]\d\d:?(?:\d\d)?)$"
# A time whose offset from UTC is not zero.
AWAY_FROM_UTC = r":\d\d.*[-+]0*:?0*[1-9][\d:]*$"
# The first number is no month, and the last is no day. 23/04/11 may start with the year.
DAY_FIRST = r"^(?:1[3-9]|[23]\d)[-/]\d\d?[-/](?:\d{4}|00|3[2-9]|[4-9]\d)"
# The second number is no month.
MONTH_FIRST = r"^\d\d?[-/.](?:1[3-9]|[23]\d)[-/.]"
# The first number has two digits, and is no day.
YEAR_FIRST = r"^(?:00|3[2-9]|[4-9]\d)[-/]"
# A form that is written in more than one order.
EITHER_FIRST = r"^\d\d?[-/]\d\d?[-/]"


def read_date(word: str, order: str, is_local: bool = False) -> float:
    """Return days from 1970, or NaN if the word is no date. `order` settles 01/02/2024. A time with
    a zone is taken to UTC, unless it `is_local`."""
    match = re.match(DATE, word)
    if not match:
        return math.nan
    written, hour, minute, second, am_or_pm, sign, zone_hour, zone_minute = match.groups()

    first, middle, last = re.findall(r"\d+|[A-Za-z]+", written)
    has_short_year_first = order == "ymd" and len(last) <= 2 and re.match(EITHER_FIRST, written)
    if has_short_year_first or (len(first) == 4 and first.isdigit()):
        year, month, day = first, middle, last
    elif first.isalpha() or (order == "mdy" and middle.isdigit()):
        month, day, year = first, middle, last
    else:
        day, month, year = first, middle, last
    full_year = int(year)
    if len(year) != 4:
        full_year += 1900 if full_year >= _PIVOT_YEAR else 2000
    try:
        month_number = _MONTHS.index(month[:3].lower()) + 1 if month.isalpha() else int(month)
        days = (date(full_year, month_number, int(day)) - date(1970, 1, 1)).days
    except ValueError:  # there is no such day
        return math.nan

    hours = int(hour or 0)
    if am_or_pm:
        hours = hours % 12 + (12 if am_or_pm.lower() == "pm" else 0)
    minutes = hours * 60 + int(minute or 0)
    if sign and not is_local:
        offset = int(zone_hour) * 60 + int(zone_minute or 0)
        minutes -= offset if sign == "+" else -offset
    return days + (minutes * 60 + float(second or 0)) / SECONDS_PER_DAY


def write_date(days: float) -> str:
    """Return days from 1970 as an ISO date, with the time in UTC unless that is midnight."""
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(days=days)
    return moment.strftime("%Y-%m-%d %H:%M:%S" if days % 1 else "%Y-%m-%d")
