"""Cuts the bytes of a log into whole events, however they arrive."""

from __future__ import annotations

import codecs
import json
import re
import time
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from pybatchd.common.userlog.events import Event, EventType
from pybatchd.userlog.details import parse_details

# Longer text without a closing line is garbage, and is dropped.
MAX_EVENT_CHARS = 4 * 1024 * 1024
_BYTES_TO_TELL_ENCODING = 4

_HEADER = (
    r"(\d{3}) \((-?\d{1,18})\.(-?\d{1,18})\.(-?\d{1,18})\) "
    r"((?:\d\d/\d\d|\d{4}-\d\d-\d\d)[ T]\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?) ?"
)
_CLOSING_LINE = re.compile(r"\n\.\.\.[ \t]*(?=\n)")
_HEADER_AT_LINE_START = re.compile(rf"\n{_HEADER}", re.ASCII)
_HEADER_AFTER_GARBAGE = re.compile(rf"\n[^ \t\n][^\n]*?{_HEADER}", re.ASCII)
# A detail cannot imitate this pattern, because no detail starts with two tabs.
_TERMINATION_IN_MID_LINE = re.compile(
    rf"(?=005){_HEADER}(?=Job terminated\.\n(?:\t\([01]\) .*\n){{1,2}}\t\tUsr )", re.ASCII
)


class Record(NamedTuple):
    """A whole event whose details are not parsed yet. `body` lies between the date and the `...` line."""

    number: int
    cluster: int
    proc: int
    subproc: int
    time: float
    body: str

    def event(self, with_details: bool = True) -> Event:
        details = parse_details(self.number, self.body) if with_details else {}
        return Event(self.number, self.cluster, self.proc, self.time, details)


class RecordSplitter:
    """Takes a log's bytes in pieces of any size. An event counts once its `...` line has ended."""

    def __init__(self) -> None:
        self._first_bytes = b""
        self._decoder: codecs.IncrementalDecoder | None = None
        self._unclosed = "\n"

    def feed(self, data: bytes, now: float) -> list[Record]:
        """Return the events that `data` completes. `now` supplies the year for dates that have none."""
        text = self._unclosed + self._decode(data).replace("\r", "")
        *closed, unclosed = _CLOSING_LINE.split(text)
        self._unclosed = unclosed[-MAX_EVENT_CHARS:]
        today = int(now // 86400)
        return [record for piece in closed if (record := _last_record(piece, today))]

    def _decode(self, data: bytes) -> str:
        if self._decoder is None:
            data = self._first_bytes = self._first_bytes + data
            if len(data) < _BYTES_TO_TELL_ENCODING:
                return ""
            # A crash can leave a run of NUL bytes at the start, which would pass for a wide encoding.
            encoding = json.detect_encoding(data[:_BYTES_TO_TELL_ENCODING].replace(b"\0\0", b"  "))
            self._decoder = codecs.getincrementaldecoder(encoding)("replace")
        return self._decoder.decode(data)


def _last_header(piece: str) -> re.Match[str] | None:
    """Find the last event header. Anything before it is garbage, or an event that a crash cut short."""
    headers = list(_HEADER_AT_LINE_START.finditer(piece))
    header = headers[-1] if headers else _HEADER_AFTER_GARBAGE.search(piece)
    # A job's end must be found even when it was appended to half a line.
    start, end = header.span() if header else (0, 0)
    if piece.find(" Job terminated.\n", end) >= 0:
        return _TERMINATION_IN_MID_LINE.search(piece, start + 2) or header
    return header


def _last_record(piece: str, today: int) -> Record | None:
    header = _last_header(piece)
    if header is None:
        return None
    number, cluster, proc, subproc, stamp = header.groups()
    body = piece[header.end() :] + "\n"
    if int(number) == EventType.JOB_TERMINATED and body.partition("\n")[0].rstrip() != "Job terminated.":
        return None
    return Record(int(number), int(cluster), int(proc), int(subproc), _epoch_seconds(stamp, today), body)


@lru_cache(maxsize=256)
def _epoch_seconds(stamp: str, today: int) -> float:
    """Parse a date. Without a year, it is the latest that is not in the future. An invalid date is 0."""
    if stamp[2] != "/":
        return _iso_seconds(stamp) or 0.0
    latest = (today + 2) * 86400
    year = time.gmtime(latest).tm_year
    # February 29 can be eight years back.
    dates = (_iso_seconds(f"{year - back}-{stamp.replace('/', '-')}") for back in range(9))
    return next((date for date in dates if date is not None and date <= latest), 0.0)


def _iso_seconds(stamp: str) -> float | None:
    try:
        return datetime.fromisoformat(stamp).timestamp()
    except (ValueError, OverflowError, OSError):
        return None
