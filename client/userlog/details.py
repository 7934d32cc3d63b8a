"""Parses the details out of an event's text. A missing or unknown line does not affect the others."""

from __future__ import annotations

import re
from functools import cache
from typing import TYPE_CHECKING

from pybatchd.common.userlog.events import EventType
from pybatchd.common.userlog.writer import TRANSFER_HEADLINES

if TYPE_CHECKING:
    from pybatchd.common.classad import Attribute

_NUMBER = r"-?\d{1,19}"
_ENDING = [
    rf"^\s+\(1\) Normal termination \(return value (?P<ReturnValue>{_NUMBER})\)",
    rf"^\s+\(0\) Abnormal termination \(signal (?P<TerminatedBySignal>{_NUMBER})\)",
    r"\)\n\t\(1\) Corefile in: (?P<CoreFile>.*)",
]
_BYTES = [
    rf"^\t(?P<SentBytes>{_NUMBER})  -  Run Bytes Sent",
    rf"^\t(?P<ReceivedBytes>{_NUMBER})  -  Run Bytes Received",
]
_HOLD_CODES = rf"Code (?P<HoldReasonCode>{_NUMBER}) Subcode (?P<HoldReasonSubCode>{_NUMBER})$"
_REASON = r"\A.*\n\t(?P<Reason>.+)"

# Each named group is a detail.
_PATTERNS: dict[int, list[str]] = {
    EventType.SUBMIT: [r"host: (?P<SubmitHost>.*)(?:\n    (?P<LogNotes>.*)(?:\n    (?P<UserNotes>.*))?)?"],
    EventType.EXECUTE: [r"host: (?P<ExecuteHost>.*)", r"^\tSlotName: (?P<SlotName>.*)"],
    EventType.JOB_EVICTED: [
        *_BYTES,
        r"Received By Job\n\tReason: (?P<Reason>.+)",
        r"^\t\((?:1\) Normal termination|0\) No core|1\) Corefile).*\n\t(?!Partitionable Res)(?P<Reason>.+)",
    ],
    EventType.JOB_TERMINATED: [
        *_BYTES,
        rf"^\t(?P<TotalSentBytes>{_NUMBER})  -  Total Bytes Sent",
        rf"^\t(?P<TotalReceivedBytes>{_NUMBER})  -  Total Bytes Received",
    ],
    EventType.IMAGE_SIZE: [
        rf"updated: (?P<Size>{_NUMBER})",
        rf"^\t(?P<MemoryUsage>{_NUMBER})  -  MemoryUsage",
        rf"^\t(?P<ResidentSetSize>{_NUMBER})  -  ResidentSetSize",
    ],
    EventType.SHADOW_EXCEPTION: [r"\A.*\n\t(?P<Message>.+)", *_BYTES],
    EventType.JOB_ABORTED: [_REASON],
    EventType.JOB_SUSPENDED: [rf"suspended: (?P<NumberOfPIDs>{_NUMBER})"],
    EventType.JOB_HELD: [rf"\A.*\n\t(?P<HoldReason>.*)(?:\n\t{_HOLD_CODES})?"],
    EventType.JOB_RELEASED: [_REASON],
    EventType.POST_SCRIPT_TERMINATED: [r"^    DAG Node: (?P<DAGNodeName>.*)"],
    EventType.REMOTE_ERROR: [
        r"\A\w+ from (?P<Daemon>\S+) on (?P<ExecuteHost>\S+):$",
        r"\A.*\n\t(?!Code \d+ Subcode)(?P<ErrorMsg>.+)",
        rf"^\t{_HOLD_CODES}\n\Z",
    ],
    EventType.JOB_DISCONNECTED: [
        r"\A.*\n +(?P<DisconnectReason>.*)\n +Trying to reconnect to (?P<StartdName>\S+) (?P<StartdAddr>.*)"
    ],
    EventType.JOB_RECONNECTED: [
        r"\AJob reconnected to (?P<StartdName>.*)",
        r"^ +startd address: (?P<StartdAddr>.*)",
        r"^ +starter address: (?P<StarterAddr>.*)",
    ],
    EventType.JOB_RECONNECT_FAILED: [r"\A.*\n +(?P<Reason>.*)\n +Can not reconnect to (?P<StartdName>\S+),"],
    EventType.ATTRIBUTE_UPDATE: [
        r"\A\w+ job attribute (?P<Attribute>\S+)"
        r'(?: from (?P<PriorValue>"(?:[^"\\\n]|\\.)*"|.*?))? to (?P<Value>.*)'
    ],
    EventType.FILE_TRANSFER: [
        rf"^\tSeconds spent in queue: (?P<QueueingDelay>{_NUMBER})",
        r"^\tTransferring to host: (?P<Host>.*)",
    ],
}
_NODE = rf"\ANode (?P<Node>{_NUMBER}) "
_PATTERNS[EventType.NODE_EXECUTE] = [_NODE, *_PATTERNS[EventType.EXECUTE]]
_PATTERNS[EventType.NODE_TERMINATED] = [_NODE, *_PATTERNS[EventType.JOB_TERMINATED]]
_TERMINATIONS = (EventType.JOB_TERMINATED, EventType.NODE_TERMINATED)
_DURATION = r"(\d{1,9}) (\d\d):(\d\d):(\d\d)"
_CPU_USAGE = rf"^\t\tUsr {_DURATION}, Sys {_DURATION}  -  (Run|Total) Remote Usage"
_RESOURCE_TABLE = r"^(\tPartitionable Resources *:.*)\n((?:\t   .*\n)+)"


def parse_details(number: int, body: str) -> dict[str, Attribute]:
    """Return the details that `Event` lists for this type. An unknown type has none."""
    details = _match_all(_PATTERNS.get(number, []), body)
    if number == EventType.JOB_EVICTED:
        details["Checkpointed"] = "\n\t(1) Job was checkpointed" in body
        details["TerminatedAndRequeued"] = "\n\t(0) Job terminated and was requeued\n\t\t" in body
    if number in (*_TERMINATIONS, EventType.POST_SCRIPT_TERMINATED) or details.get("TerminatedAndRequeued"):
        details |= _ending(body)
    if number in (*_TERMINATIONS, EventType.JOB_EVICTED):
        details |= _cpu_usage(body) | _resources(body)
    elif number in (EventType.EXECUTE, EventType.NODE_EXECUTE, EventType.JOB_AD_INFORMATION):
        details |= _attributes(body)
    elif number == EventType.REMOTE_ERROR:
        details["CriticalError"] = body.startswith("Error")
    elif number == EventType.FILE_TRANSFER:
        steps = (step for step, headline in TRANSFER_HEADLINES.items() if body.startswith(headline))
        details["Type"] = int(next(steps, 0))
    return details


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.MULTILINE | re.ASCII)


def _match_all(patterns: list[str], body: str) -> dict[str, Attribute]:
    details: dict[str, Attribute] = {}
    for pattern in patterns:
        match = _compiled(pattern).search(body)
        for name, text in match.groupdict().items() if match else ():
            if text:
                details[name] = int(text) if f"<{name}>{_NUMBER}" in pattern else text
    return details


def _ending(body: str) -> dict[str, Attribute]:
    # Only the first such line counts: a reason that follows it may look like another.
    first = _compiled(r"^[ \t]+\([01]\) (?:Normal|Abnormal) termination.*\n.*").search(body)
    if first is None:
        return {}
    normal = first[0].lstrip().startswith("(1)")
    return {"TerminatedNormally": normal, **_match_all(_ENDING[:1] if normal else _ENDING[1:], first[0])}


def _cpu_usage(body: str) -> dict[str, Attribute]:
    details: dict[str, Attribute] = {}
    for *parts, span in _compiled(_CPU_USAGE).findall(body):
        for kind, (days, hours, minutes, seconds) in (("User", parts[:4]), ("Sys", parts[4:])):
            total = ((int(days) * 24 + int(hours)) * 60 + int(minutes)) * 60 + int(seconds)
            details[f"{span}Remote{kind}Cpu"] = total
    return details


def _resources(body: str) -> dict[str, Attribute]:
    table = _compiled(_RESOURCE_TABLE).search(body)
    if table is None:
        return {}
    heading, rows = table.groups()
    # Cells may be empty, and each ends where its heading does.
    edges = [heading.find(word) + len(word) for word in (":", "Usage", "Request", "Allocated")]
    details: dict[str, Attribute] = {}
    for row in rows.splitlines():
        name = row.strip().partition(" ")[0]
        for index, key in enumerate((f"{name}Usage", f"Request{name}", name)):
            cell = row[edges[index] : edges[index + 1]].strip()
            if _compiled(rf"{_NUMBER}(\.\d+)?").fullmatch(cell):
                details[key] = float(cell) if "." in cell else int(cell)
    return details


def _attributes(body: str) -> dict[str, Attribute]:
    from pybatchd.common.classad import Expr, attribute_from

    lines = _compiled(r"^\t?(\w+) = (.+)").findall(body)
    return {name: attribute_from(Expr(text)) for name, text in lines}
