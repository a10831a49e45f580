"""Times as people and spreadsheets spell them. A date that can be read in two ways is never guessed."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, tzinfo

from dateutil import parser, tz

from service.conversation.errors import InvalidRequest
from service.transcripts.records import BadLine
from service.transcripts.source import quoted

_ORDERS = ("dmy", "mdy", "ymd")
_NUMERIC = re.compile(r"(\d{1,4}) ?[-/.年] ?(\d{1,2}) ?[-/.月] ?(\d{1,4})(?![\d:])[日号.,]?[T\s]*(.*)", re.DOTALL)
_HALF_DAY = re.compile(r"(上午|下午)\s*(\S+)")
_EPOCH = re.compile(r"(?:(\d{9,10})|\d{13})(?:\.\d+)?")
_SERIAL = re.compile(r"\d{5}([.,]\d+)?")
_SERIAL_START = datetime(1899, 12, 30)
_UNLIKE_DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 3, 3))


class Dates:
    """Reads the times of one import."""

    def __init__(self, order: str | None = None, zone: str | None = None) -> None:
        self._orders = {order} if order else set(_ORDERS)
        found = UTC if zone is None else tz.gettz(zone) if re.fullmatch(r"[A-Za-z_]+(/[\w+-]+)*", zone) else None
        if found is None:
            raise InvalidRequest(f"There is no time zone {quoted(zone)}. Name one such as Asia/Shanghai or UTC.")
        self._zone: tzinfo = found

    def learn(self, column: Iterable[str]) -> None:
        """Learn the order of day and month from a column: a 13/02/2024 in it settles its 01/02/2024."""
        fitting = set(self._orders)
        for text in column:
            if (found := _NUMERIC.fullmatch(text.strip())) and len(found[1]) <= 2:
                fitting &= _readings(found).keys() or fitting
        self._orders = fitting or self._orders

    def read(self, value: object, line: int) -> datetime | None:
        text = "" if value is None else str(value).strip()
        if not text:
            return None
        try:
            moment = self._parse(text, line)
            return (moment if moment.tzinfo else moment.replace(tzinfo=self._zone)).astimezone(UTC)
        except (ValueError, ArithmeticError):
            raise BadLine(line, f"cannot read the time {quoted(text)}. Write it as 2024-03-05T14:30:00Z.") from None

    def _parse(self, text: str, line: int) -> datetime:
        if len(text) > 80:
            raise ValueError
        if epoch := _EPOCH.fullmatch(text):
            return datetime.fromtimestamp(float(text) / (1 if epoch[1] else 1000), UTC)
        if _SERIAL.fullmatch(text):
            return _SERIAL_START + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))
        if found := _NUMERIC.fullmatch(text):
            clock = _HALF_DAY.sub(lambda half: f"{half[2]} {'AM' if half[1] == '上午' else 'PM'}", found[4])
            clock = re.sub(r"^(?=\d:)", "0", re.sub("[时点分]", ":", clock).replace("秒", "").rstrip(":"))
            text = f"{self._day(found, line)} {clock}".strip()
        elif not re.search(r"[A-Za-z]{3}|^\d{8}", text):
            raise ValueError  # Digits in any other layout would leave the order of day and month to a guess.
        with suppress(ValueError):
            return datetime.fromisoformat(text)
        # GMT+8 is east of Greenwich to everyone but POSIX and dateutil.
        text = re.sub(r"(GMT|UTC)(?=[+-])|\(.*\)$", "", text)
        first = parser.parse(text, default=_UNLIKE_DEFAULTS[0], tzinfos=_stated_zone)
        if not found and first != parser.parse(text, default=_UNLIKE_DEFAULTS[1], tzinfos=_stated_zone):
            raise ValueError  # It lacks a year, month or day.
        return first

    def _day(self, found: re.Match[str], line: int) -> date:
        readings = _readings(found)
        orders = [order for order in readings if order in self._orders or len(found[1]) == 4]
        days = {readings[order] for order in orders}
        if len(days) > 1:
            choices = " or ".join(f"--dates {order} for {readings[order]}" for order in orders)
            raise BadLine(line, f"the date {quoted(found[0])} is ambiguous. Import with {choices}.")
        if not days:
            raise ValueError
        return days.pop()


def joined_time(day: str, time: str) -> str:
    """One text from a date column and a time column, of which the second may hold the date as well."""
    day, time = day.strip(), time.strip()
    return f"{day} {time}".strip() if not time or re.match(r"\D*\d{1,2}:", time) else time


def _readings(found: re.Match[str]) -> dict[str, date]:
    readings = {}
    for order in _ORDERS:
        year, month, day = (found[order.index(part) + 1] for part in "ymd")
        if len(year) in (2, 4) and len(month) <= 2 and len(day) <= 2:
            with suppress(ValueError):
                century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
                readings[order] = date(century + int(year), int(month), int(day))
    return readings


def _stated_zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError  # CST is both China and Chicago.
    return offset
