"""The days that a question names, in English or Chinese."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta

MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

_MONTH = "|".join(MONTHS)
_WRITTEN = (
    re.compile(
        rf"\b(?:(?P<early>\d\d?)(?:st|nd|rd|th)? (?:of )?)?(?P<month>{_MONTH})\b(?! (?:i|we|be|have)\b)"
        r"(?:,? (?P<day>\d\d?)(?:st|nd|rd|th)?\b)?(?:,? ?(?P<year>\d{4}))?"
    ),
    re.compile(r"(?<!\d)(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)(?!\d)"),
    re.compile(r"(?:(?P<year>\d{4})年)?(?<!\d)(?P<month>\d\d?)月(?:(?P<day>\d\d?)[日号])?"),
)
_COUNTS = {"a": 1, "one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6}
_COUNTS |= {"一": 1, "两": 2, "三": 3, "四": 4, "五": 5, "六": 6}
_UNITS = {"day": 1, "week": 7, "month": 30, "天": 1, "周": 7, "星期": 7, "月": 30}
_AGO = re.compile(rf"(\d{{1,3}}|{'|'.join(_COUNTS)}) ?个?({'|'.join(_UNITS)})(?:s? ago|以?前)")
_DAYS_BACK = {"yesterday": (1, 1), "昨天": (1, 1), "前天": (2, 2), "last week": (14, 1), "上周": (14, 1)}
_DAYS_BACK |= {"last month": (60, 1), "上个月": (60, 1)}
_HINT = re.compile(rf"\d-|[月天周]|星期|ago|last |yesterday|{_MONTH}")
"""Most turns name no day, which this shows in one pass."""

_LEAD, _LAG = 2, 8
"""Days. People speak of a day a little before it, and for a week after."""
_YEARS_BACK = 10
"""A date with no year stands for that day in each of so many years."""
_EPOCH = date(1970, 1, 1)
_DAY_MINUTES = 24 * 60


def periods_in(text: str, today: date) -> list[int]:
    """For lower-case `text`: the first minute of each period and the one after its last, ascending."""
    if not _HINT.search(text):
        return []
    days: list[int] = []
    for first, last in sorted((*_written(text, today), *_relative(text, today))):
        if days and first <= days[-1]:
            days[-1] = max(days[-1], last + 1)
        else:
            days += (first, last + 1)
    return [day * _DAY_MINUTES for day in days]


def _written(text: str, today: date) -> Iterator[tuple[int, int]]:
    for pattern in _WRITTEN:
        for found in pattern.finditer(text):
            day = found["day"] or found.groupdict().get("early")
            month = int(found["month"]) if found["month"].isdigit() else MONTHS.index(found["month"]) + 1
            for year in [int(found["year"])] if found["year"] else range(today.year - _YEARS_BACK, today.year + 1):
                with suppress(ValueError):  # No such day.
                    first = (date(year, month, int(day or 1)) - _EPOCH).days
                    yield first - _LEAD, first + (0 if day else 30) + _LAG


def _relative(text: str, today: date) -> Iterator[tuple[int, int]]:
    now = (today - _EPOCH) // timedelta(days=1)
    for count, unit in _AGO.findall(text):
        middle, blur = now - (_COUNTS.get(count) or int(count)) * _UNITS[unit], _UNITS[unit] // 2
        yield middle - blur, middle + blur
    for phrase, (most, least) in _DAYS_BACK.items():
        if phrase in text:
            yield now - most, now - least
    for number, weekday in enumerate(WEEKDAYS):
        if f"last {weekday}" in text:
            day = now - (today.weekday() - number - 1) % 7 - 1
            yield day, day
