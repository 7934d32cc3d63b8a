"""`JobEventLog`, whose events have the names and types that HTCondor's reader gives."""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, Self

from pybatchd.api.bindings.ads import ClassAd
from pybatchd.api.bindings.enums import JobEventType
from pybatchd.api.bindings.errors import HTCondorIOError, Partial, translated
from pybatchd.common import classad as ours
from pybatchd.common.userlog.events import EventType
from pybatchd.userlog.reader import LOOK_INTERVAL_S, LogReader
from pybatchd.userlog.records import Record

# The MyType of any other event follows from its type's name.
_MY_TYPES = {"IMAGE_SIZE": "JobImageSize", "JOB_RELEASED": "JobRelease", "PRESKIP": "PreSkip"}
_CPU_USAGE = re.compile(r"^\t\t(Usr .*?)  -  (Run|Total) (Local|Remote) Usage$", re.MULTILINE)
# HTCondor gives CPU time only as text, and drops the rest.
_DROPPED = re.compile(r"(Run|Total)Remote(User|Sys)Cpu|PriorValue|CriticalError")
_RESOURCE = re.compile(r"(Request)?(Cpus|Disk|GPUs|Memory)(Usage)?")
_DESCRIPTIONS: dict[int, str] = {
    EventType.JOB_DISCONNECTED: "Job disconnected, attempting to reconnect",
    EventType.JOB_RECONNECTED: "Job reconnected",
    EventType.JOB_RECONNECT_FAILED: "Job reconnect impossible: rescheduling job",
}
_DAG_NOTE = "DAG Node: "


class JobEvent(Partial, Mapping[str, Any]):
    def __init__(self, record: Record) -> None:
        self._record = record
        self.type = JobEventType(record.number if record.number < len(JobEventType) else JobEventType["NONE"])
        self.cluster, self.proc, self.timestamp = record.cluster, record.proc, int(record.time)
        self._ad = ClassAd._of(ours.ClassAd(record.event().details))
        if record.number != EventType.JOB_AD_INFORMATION:
            self._convert_details()
        self._ad.update(
            MyType=_MY_TYPES.get(self.type.name, self.type.name.title().replace("_", "")) + "Event",
            EventTypeNumber=record.number,
            EventTime=self._time("T"),
            Cluster=record.cluster,
            Proc=record.proc,
            Subproc=record.subproc,
        )

    def __getitem__(self, key: str) -> Any:
        return self._ad[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._ad)

    def __len__(self) -> int:
        return len(self._ad)

    def __repr__(self) -> str:
        fields = f"cluster={self.cluster}, proc={self.proc}, timestamp={self.timestamp}"
        return f"JobEvent(type={self.type}, {fields})"

    def __str__(self) -> str:
        number, cluster, proc, subproc, _, body = self._record
        return f"{number:03} ({cluster:03}.{proc:03}.{subproc:03}) {self._time(' ')} {body}"

    def _time(self, separator: str) -> str:
        return time.strftime(f"%Y-%m-%d{separator}%H:%M:%S", time.localtime(self.timestamp))

    def _convert_details(self) -> None:
        ad, number = self._ad, self._record.number
        if number == EventType.EXECUTE:
            properties = {name: ad.pop(name) for name in ad if name not in ("ExecuteHost", "SlotName")}
            ad.update({"ExecuteProps": properties} if properties else {})
        if number == EventType.JOB_EVICTED:
            ad.setdefault("TerminatedNormally", False)
        if number == EventType.NODE_TERMINATED:
            ad.update({name: ad.get(name, -1) for name in ("ReturnValue", "TerminatedBySignal")})
        if number in _DESCRIPTIONS:
            ad["EventDescription"] = _DESCRIPTIONS[number]
        if (note := ad.get("LogNotes", "")).startswith(_DAG_NOTE):
            ad["StructuredNotes"] = {"DAGNodeName": note.removeprefix(_DAG_NOTE)}
        for name in ad:
            if name.endswith("Bytes"):
                ad[name] = float(ad[name])
            elif _DROPPED.fullmatch(name) or (number == EventType.JOB_EVICTED and _RESOURCE.fullmatch(name)):
                del ad[name]
        ad.update({f"{span}{side}Usage": text for text, span, side in _CPU_USAGE.findall(self._record.body)})


class JobEventLog(Partial):
    def __init__(self, filename: str | os.PathLike[str]) -> None:
        self._path = os.path.abspath(filename)
        if not os.path.isfile(self._path):
            raise HTCondorIOError(f"there is no log {self._path}.")
        self._reader: LogReader | None = LogReader(self._path)
        self._records: Iterator[Record] = iter(())
        self._taken = 0
        self._deadline = math.inf

    def events(self, stop_after: float | None = None) -> Self:
        """Yield the unread events, and wait for more until that many seconds from now."""
        self._deadline = math.inf if stop_after is None else time.monotonic() + stop_after
        return self

    def close(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> JobEvent:
        while self._reader:
            if record := next(self._records, None) or self._read_on(self._reader):
                self._taken += 1
                return JobEvent(record)
            if time.monotonic() >= self._deadline:
                break
            time.sleep(LOOK_INTERVAL_S)
        raise StopIteration

    @translated
    def _read_on(self, reader: LogReader) -> Record | None:
        self._records = reader.records()
        return next(self._records, None)

    def __enter__(self) -> Self:
        return self.events()

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type[Self], tuple[str], int]:
        return type(self), (self._path,), self._taken

    def __setstate__(self, taken: int) -> None:
        self._taken = sum(1 for _ in islice(self._reader.records(), taken)) if self._reader else 0
