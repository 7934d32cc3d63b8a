"""Formats an event for `pywait -echo`, as `condor_wait -echo` does."""

from __future__ import annotations

import html
import json
import time
from collections.abc import Collection

from pybatchd.common.classad import Attribute, Expr
from pybatchd.common.userlog.events import EventType
from pybatchd.common.userlog.writer import cpu_times
from pybatchd.userlog.records import Record

FORMATS = ("ISO_DATE", "UTC", "JSON", "XML")

_IRREGULAR_TYPE_NAMES: dict[int, str] = {
    EventType.IMAGE_SIZE: "JobImageSizeEvent",
    EventType.JOB_RELEASED: "JobReleaseEvent",
}


def echo(record: Record, formats: Collection[str]) -> str:
    zone = "Z" if "UTC" in formats else ""
    clock = time.gmtime(record.time) if zone else time.localtime(record.time)
    if "JSON" in formats or "XML" in formats:
        ad = _as_ad(record, time.strftime("%Y-%m-%dT%H:%M:%S", clock) + zone)
        if "JSON" in formats:
            return json.dumps(ad, indent=2, default=lambda expr: f"/Expr({expr.text})/") + "\n"
        rows = "".join(f'    <a n="{html.escape(name)}">{_xml(value)}</a>\n' for name, value in ad.items())
        return f"<c>\n{rows}</c>\n"
    stamp = time.strftime("%Y-%m-%d %H:%M:%S" if "ISO_DATE" in formats else "%m/%d %H:%M:%S", clock)
    job = f"{record.cluster:03d}.{record.proc:03d}.{record.subproc:03d}"
    return f"{record.number:03d} ({job}) {stamp}{zone} {record.body}...\n"


def _as_ad(record: Record, stamp: str) -> dict[str, Attribute]:
    details = record.event().details
    for span in ("Run", "Total"):
        user, system = (details.pop(f"{span}Remote{kind}Cpu", None) for kind in ("User", "Sys"))
        if isinstance(user, int) and isinstance(system, int):
            details[f"{span}RemoteUsage"] = cpu_times(user, system)
    return details | {
        "MyType": _type_name(record.number),
        "EventTypeNumber": record.number,
        "EventTime": stamp,
        "Cluster": record.cluster,
        "Proc": record.proc,
        "Subproc": record.subproc,
    }


def _type_name(number: int) -> str:
    if number not in set(EventType):
        return "FutureEvent"
    return _IRREGULAR_TYPE_NAMES.get(number) or EventType(number).name.title().replace("_", "") + "Event"


def _xml(value: Attribute) -> str:
    if isinstance(value, bool):
        return f'<b v="{"t" if value else "f"}"/>'
    if isinstance(value, Expr):
        return f"<e>{html.escape(value.text, quote=False)}</e>"
    tag = "s" if isinstance(value, str) else "i" if isinstance(value, int) else "r"
    return f"<{tag}>{html.escape(str(value), quote=False)}</{tag}>"
