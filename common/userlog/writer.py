"""Events as HTCondor writes them.

Every detail passes through `_text` or `_whole`, and none starts a line, so no detail can forge a line
or an event, and a detail of the wrong type cannot raise.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

from pybatchd.common.base.durations import split_duration
from pybatchd.common.userlog.events import Event, EventType, TransferStep

if TYPE_CHECKING:
    from pybatchd.common.classad import Attribute

    Details = Mapping[str, Attribute]

MAX_TEXT_CHARS = 8000
# HTCondor's reader breaks an event's first line after 1 KiB, and that line has up to three details.
_MAX_HEADLINE_DETAIL_BYTES = 300

TRANSFER_HEADLINES: dict[int, str] = {
    TransferStep.IN_QUEUED: "Entered queue to transfer input files",
    TransferStep.IN_STARTED: "Started transferring input files",
    TransferStep.IN_FINISHED: "Finished transferring input files",
    TransferStep.OUT_QUEUED: "Entered queue to transfer output files",
    TransferStep.OUT_STARTED: "Started transferring output files",
    TransferStep.OUT_FINISHED: "Finished transferring output files",
}

_LINE_BREAKERS = dict.fromkeys([*range(9), *range(10, 32), *range(127, 160), 0x2028, 0x2029], " ")
_ABOUT_A_NODE = (EventType.NODE_EXECUTE, EventType.NODE_TERMINATED)
_NO_USAGE = "\t\tUsr 0 00:00:00, Sys 0 00:00:00"
_RESOURCE_UNITS = {"Cpus": "", "Disk": " (KB)", "GPUs": "", "Memory": " (MB)"}
_RESOURCE_CELLS = [cell for name in _RESOURCE_UNITS for cell in (f"{name}Usage", f"Request{name}", name)]


def format_event(event: Event) -> str:
    """Format an event, in local time and with its closing `...` line. The text is always valid UTF-8."""
    number, cluster, proc, when, _ = event
    body = _BODIES[number](event)
    node = f"{_whole(event.details, 'Node'):03d}" if number in _ABOUT_A_NODE else "000"
    return f"{number:03d} ({cluster:03d}.{proc:03d}.{node}) {_local_stamp(int(when))} {body}...\n"


@lru_cache(maxsize=16)
def _local_stamp(second: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(second))


@lru_cache(maxsize=16)
def _utc_stamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))


def _one_line(text: str) -> str:
    if text.isprintable():
        return text
    return text.translate(_LINE_BREAKERS).encode("utf-8", "backslashreplace").decode("utf-8")


def _text(details: Details, name: str, default: str = "") -> str:
    value = details.get(name, "")
    if not isinstance(value, str):
        value = _unparsed(value)
    text = _one_line(value[:MAX_TEXT_CHARS]).strip()
    # HTCondor's reader trims some lines before it looks for the closing one.
    return '"..."' if text == "..." else text or default


def _free_text_line(indent: str, details: Details, name: str) -> str:
    """Format a line of free text, in quotes if HTCondor's reader could mistake it for another field."""
    text = _text(details, name)
    if text.startswith(("DAG Node:", "WARNING: Committed", "Code ")) or text[:1] + text[-1:] == "[]":
        text = f'"{text}"'
    return f"{indent}{text}\n" if text else ""


def _short(details: Details, name: str, default: str) -> str:
    return _text(details, name, default).encode()[:_MAX_HEADLINE_DETAIL_BYTES].decode(errors="ignore")


def _word(details: Details, name: str, default: str) -> str:
    """Format a detail without spaces, for a field that readers end at the first space."""
    return _short(details, name, default).replace(" ", "_")


def _address(details: Details, name: str) -> str:
    return _word(details, name, "<unknown>")


def _whole(details: Details, name: str) -> int:
    value = details.get(name, 0)
    if type(value) is int:
        return value
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return int(value)
    return 0


def _seconds(details: Details, name: str) -> int:
    """Round to the log's whole seconds. Truncating would understate the sum over many short jobs."""
    value = details.get(name)
    return round(value) if isinstance(value, float) and math.isfinite(value) else _whole(details, name)


def _unparsed(value: Attribute) -> str:
    from pybatchd.common.classad import unparse

    return _one_line(unparse(value))


def _line_if_given(prefix: str, details: Details, name: str) -> str:
    text = _text(details, name)
    return f"{prefix}{text}\n" if text else ""


def _duration(seconds: int) -> str:
    days, hours, minutes, seconds = split_duration(max(seconds, 0))
    return f"{days} {hours:02d}:{minutes:02d}:{seconds:02d}"


def cpu_times(user_s: int, system_s: int) -> str:
    return f"Usr {_duration(user_s)}, Sys {_duration(system_s)}"


def _usage(details: Details, span: str) -> str:
    user, system = _seconds(details, f"{span}RemoteUserCpu"), _seconds(details, f"{span}RemoteSysCpu")
    remote = f"\t\t{cpu_times(user, system)}" if user or system else _NO_USAGE
    return f"{remote}  -  {span} Remote Usage\n{_NO_USAGE}  -  {span} Local Usage\n"


def _bytes(details: Details, span: str = "Run", prefix: str = "", whose: str = "Job") -> str:
    return (
        f"\t{_whole(details, prefix + 'SentBytes')}  -  {span} Bytes Sent By {whose}\n"
        f"\t{_whole(details, prefix + 'ReceivedBytes')}  -  {span} Bytes Received By {whose}\n"
    )


def _ended_normally(details: Details) -> bool:
    return bool(details.get("TerminatedNormally", "TerminatedBySignal" not in details))


def _ending(details: Details, with_core: bool = True) -> str:
    if _ended_normally(details):
        return f"\t(1) Normal termination (return value {_whole(details, 'ReturnValue')})\n"
    core = _line_if_given("\t(1) Corefile in: ", details, "CoreFile") or "\t(0) No core file\n"
    signal = _whole(details, "TerminatedBySignal")
    return f"\t(0) Abnormal termination (signal {signal})\n" + (core if with_core else "")


def _amount(value: Attribute | None) -> str:
    if isinstance(value, int):
        return f"{value:d}"
    if isinstance(value, float) and math.isfinite(value):
        return f"{value:.2f}".removesuffix(".00")
    return ""


def _resources(details: Details) -> str:
    return _resource_table(*map(details.get, _RESOURCE_CELLS))


# The table is cached, because the jobs of a cluster mostly have the same one.
@lru_cache(maxsize=256, typed=True)
def _resource_table(*cells: Attribute | None) -> str:
    amounts = iter(map(_amount, cells))
    labels = (f"\t   {name + unit:<20} :" for name, unit in _RESOURCE_UNITS.items())
    rows = [row for row in zip(labels, amounts, amounts, amounts, strict=True) if any(row[1:])]
    if not rows:
        return ""
    rows.insert(0, ("\tPartitionable Resources :", "   Usage", " Request", "Allocated"))
    # Readers cut each row at the columns of the heading, so those grow with the widest value.
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "".join(
        f"{label} {usage:>{widths[1]}} {request:>{widths[2]}} {given:>{widths[3]}} \n"
        for label, usage, request, given in rows
    )


@lru_cache(maxsize=256, typed=True)
def _slot_resources(*given: Attribute | None) -> str:
    amounts = zip(_RESOURCE_UNITS, map(_amount, given), strict=True)
    return "".join(f"\t{name} = {amount}\n" for name, amount in amounts if amount)


def _submit(event: Event) -> str:
    details = event.details
    log_notes, user_notes = _text(details, "LogNotes"), _free_text_line("    ", details, "UserNotes")
    # Readers tell the two notes apart by position, so an empty LogNotes line must precede UserNotes.
    notes = f"    {log_notes}\n{user_notes}" if log_notes or user_notes else ""
    return f"Job submitted from host: {_address(details, 'SubmitHost')}\n{notes}"


def _execute(event: Event) -> str:
    details = event.details
    slot = _line_if_given("\tSlotName: ", details, "SlotName")
    if "CondorScratchDir" in details:
        slot += f"\tCondorScratchDir = {_unparsed(details['CondorScratchDir'])}\n"
    slot += _slot_resources(*map(details.get, _RESOURCE_UNITS))
    return f"Job executing on host: {_address(details, 'ExecuteHost')}\n{slot}"


def _node_execute(event: Event) -> str:
    return f"Node {_whole(event.details, 'Node')}{_execute(event).removeprefix('Job')}"


def _node_terminated(event: Event) -> str:
    details = event.details
    return (
        f"Node {_whole(details, 'Node')} terminated.\n{_ending(details)}"
        f"{_usage(details, 'Run')}{_usage(details, 'Total')}"
        f"{_bytes(details, whose='Node')}{_bytes(details, 'Total', 'Total', 'Node')}"
    )


def _evicted(event: Event) -> str:
    details = event.details
    ending = ""
    if details.get("TerminatedAndRequeued"):
        kind, ending = "(0) Job terminated and was requeued", _ending(details)
    else:
        kind = "(1) Job was checkpointed." if details.get("Checkpointed") else "(0) CPU times"
    reason = _line_if_given("\t" if ending else "\tReason: ", details, "Reason")
    spent = _usage(details, "Run") + _bytes(details)
    return f"Job was evicted.\n\t{kind}\n{spent}{ending}{reason}{_resources(details)}"


def _terminated(event: Event) -> str:
    details = event.details
    if _ended_normally(details):
        cause = f"exit-code {_whole(details, 'ReturnValue')}"
    else:
        cause = f"signal {_whole(details, 'TerminatedBySignal')}"
    return (
        f"Job terminated.\n{_ending(details)}{_usage(details, 'Run')}{_usage(details, 'Total')}"
        f"{_bytes(details)}{_bytes(details, 'Total', 'Total')}{_resources(details)}"
        f"\n\tJob terminated of its own accord at {_utc_stamp(int(event.time))} with {cause}.\n"
    )


def _image_size(event: Event) -> str:
    details = event.details
    text = f"Image size of job updated: {_whole(details, 'Size')}\n"
    for name, unit in (("MemoryUsage", "MB"), ("ResidentSetSize", "KB")):
        if name in details:
            text += f"\t{_whole(details, name)}  -  {name} of job ({unit})\n"
    return text


def _shadow_exception(event: Event) -> str:
    return f"Shadow exception!\n\t{_text(event.details, 'Message')}\n{_bytes(event.details)}"


def _aborted(event: Event) -> str:
    return "Job was aborted.\n" + _line_if_given("\t", event.details, "Reason")


def _suspended(event: Event) -> str:
    count = _whole(event.details, "NumberOfPIDs")
    return f"Job was suspended.\n\tNumber of processes actually suspended: {count}\n"


def _hold_codes(details: Details) -> str:
    return f"\tCode {_whole(details, 'HoldReasonCode')} Subcode {_whole(details, 'HoldReasonSubCode')}\n"


def _held(event: Event) -> str:
    reason = _text(event.details, "HoldReason", "Reason unspecified")
    return f"Job was held.\n\t{reason}\n{_hold_codes(event.details)}"


def _released(event: Event) -> str:
    return "Job was released.\n" + _line_if_given("\t", event.details, "Reason")


def _post_script(event: Event) -> str:
    node = _line_if_given("    DAG Node: ", event.details, "DAGNodeName")
    return f"POST Script terminated.\n{_ending(event.details, with_core=False)}{node}"


def _remote_error(event: Event) -> str:
    details = event.details
    severity = "Error" if details.get("CriticalError", True) else "Warning"
    headline = (
        f"{severity} from {_word(details, 'Daemon', 'starter')} on {_address(details, 'ExecuteHost')}:\n"
    )
    codes = _hold_codes(details) if _whole(details, "HoldReasonCode") else ""
    return headline + _free_text_line("\t", details, "ErrorMsg") + codes


def _disconnected(event: Event) -> str:
    details = event.details
    startd = f"{_word(details, 'StartdName', 'unknown')} {_address(details, 'StartdAddr')}"
    return (
        "Job disconnected, attempting to reconnect\n"
        f"    {_text(details, 'DisconnectReason', 'Reason unspecified')}\n"
        f"    Trying to reconnect to {startd}\n"
    )


def _reconnected(event: Event) -> str:
    details = event.details
    return (
        f"Job reconnected to {_word(details, 'StartdName', 'unknown')}\n"
        f"    startd address: {_address(details, 'StartdAddr')}\n"
        f"    starter address: {_address(details, 'StarterAddr')}\n"
    )


def _reconnect_failed(event: Event) -> str:
    details = event.details
    return (
        f"Job reconnection failed\n    {_text(details, 'Reason', 'Reason unspecified')}\n"
        f"    Can not reconnect to {_word(details, 'StartdName', 'unknown')}, rescheduling job\n"
    )


def _ad_information(event: Event) -> str:
    # HTCondor's reader refuses an empty ad. Names start their lines, so only plain ones are written.
    ad: Details = {"Cluster": event.cluster, "Proc": event.proc, **event.details}
    names = sorted((name for name in ad if name.isascii() and name.isidentifier()), key=str.lower)
    lines = "".join(f"{name} = {_unparsed(ad[name])}\n" for name in names)
    return f"Job ad information event triggered.\n{lines}"


def _attribute_update(event: Event) -> str:
    details = event.details
    name, value = _word(details, "Attribute", "unknown"), _short(details, "Value", "undefined")
    # HTCondor's reader finds no fields in its own "Setting job attribute" form.
    return f"Changing job attribute {name} from {_short(details, 'PriorValue', 'undefined')} to {value}\n"


def _file_transfer(event: Event) -> str:
    details = event.details
    text = TRANSFER_HEADLINES.get(_whole(details, "Type"), TRANSFER_HEADLINES[TransferStep.IN_STARTED]) + "\n"
    if "QueueingDelay" in details:
        text += f"\tSeconds spent in queue: {_whole(details, 'QueueingDelay')}\n"
    return text + _line_if_given("\tTransferring to host: ", details, "Host")


_BODIES: dict[int, Callable[[Event], str]] = {
    EventType.SUBMIT: _submit,
    EventType.EXECUTE: _execute,
    EventType.JOB_EVICTED: _evicted,
    EventType.JOB_TERMINATED: _terminated,
    EventType.IMAGE_SIZE: _image_size,
    EventType.SHADOW_EXCEPTION: _shadow_exception,
    EventType.JOB_ABORTED: _aborted,
    EventType.JOB_SUSPENDED: _suspended,
    EventType.JOB_UNSUSPENDED: lambda _: "Job was unsuspended.\n",
    EventType.JOB_HELD: _held,
    EventType.JOB_RELEASED: _released,
    EventType.NODE_EXECUTE: _node_execute,
    EventType.NODE_TERMINATED: _node_terminated,
    EventType.POST_SCRIPT_TERMINATED: _post_script,
    EventType.REMOTE_ERROR: _remote_error,
    EventType.JOB_DISCONNECTED: _disconnected,
    EventType.JOB_RECONNECTED: _reconnected,
    EventType.JOB_RECONNECT_FAILED: _reconnect_failed,
    EventType.JOB_AD_INFORMATION: _ad_information,
    EventType.ATTRIBUTE_UPDATE: _attribute_update,
    EventType.FILE_TRANSFER: _file_transfer,
}
