"""Describes a failed job to its owner: the end of its standard error, and its hold reason."""

from __future__ import annotations

import re

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.runs import RunEnded, RunOutcome
from pybatchd.common.protocol.messages.streams import ReadJobFile
from pybatchd.common.transfer.errors import HoldError, RunUnwantedError
from pybatchd.daemons.starter.exit_policy import asks_for_checkpoint, has_failed

TAIL_BYTES = 1024
TAIL_REQUEST = ReadJobFile("stderr", -TAIL_BYTES, TAIL_BYTES)
_TAIL_LINES = 10
_QUOTED_CHARACTERS = 200
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def wants_tail(job: ClassAd, report: RunEnded) -> bool:
    """Return whether to report the end of standard error, because the job has failed or may be held."""
    return report.outcome is not RunOutcome.EXITED or may_be_held(job, has_failed(job, report.exit_code))


def may_be_held(job: ClassAd, is_failure: bool) -> bool:
    return is_failure or bool(job.get("OnExitHold"))


def note_error(report: RunEnded, error: Exception) -> None:
    """Make the report say that this error ended the run."""
    if isinstance(error, HoldError):
        report.outcome, report.reason = RunOutcome.FAILED, error.reason
        report.hold_code, report.hold_subcode = error.code, error.subcode
    elif isinstance(error, RunUnwantedError):
        report.outcome, report.reason = RunOutcome.LOST, "The schedd no longer wants this run."
    else:
        report.outcome, report.reason = RunOutcome.LOST, f"The starter could not run the job: {error}"


def tail_text(data: bytes) -> str:
    """Return the last lines as a terminal would show them, without colours or control characters."""
    text = _COLOURS.sub("", data.decode("utf-8", "replace"))
    # A progress bar redraws its line with carriage returns, and only the last drawing is kept.
    shown = (line.rstrip().rpartition("\r")[2] for line in text.split("\n"))
    lines = [line for line in (_CONTROLS.sub("", each).rstrip() for each in shown) if line]
    if len(data) >= TAIL_BYTES and lines:
        lines = lines[1:] or [f"...{lines[0]}"]
    return "\n".join(lines[-_TAIL_LINES:])


def last_line(tail: str) -> str:
    line = tail.rpartition("\n")[2].strip()
    return line if len(line) <= _QUOTED_CHARACTERS else f"{line[:_QUOTED_CHARACTERS]}..."


def hold_reason(job: ClassAd, report: RunEnded) -> str:
    """Add the job's exit to the hold reason. A failure goes first, as it often explains a missing output."""
    code, number = report.exit_code, report.exit_signal
    if code is None and number is None:
        return report.reason
    ending = f"The job was ended by signal {number}." if code is None else f"The job exited with code {code}."
    if not has_failed(job, code) or asks_for_checkpoint(job, report):
        return f"{report.reason} {ending}"
    said = f' Its stderr ends with "{last_line(report.stderr_tail)}".' if report.stderr_tail else ""
    return f"{ending}{said} Then: {report.reason}"
