"""pywait: wait until the jobs in a user log have ended."""

from __future__ import annotations

import math
import os
import re
import sys
import time

from pybatchd.common.base.durations import DURATION_FORMS, parse_duration
from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.job.ids import ID_FORMS, parse_job_spans
from pybatchd.common.userlog.events import EventType
from pybatchd.terminal.cli import Arguments, Command, Flag, warn
from pybatchd.terminal.progress import Bar, Bars
from pybatchd.userlog.outcomes import JobEnding, Outcomes
from pybatchd.userlog.reader import LOOK_INTERVAL_S, LogReader
from pybatchd.userlog.records import Record

# A job that was only just submitted may not have reached its log yet.
FIRST_EVENT_GRACE_S = 3.0

COMMAND = Command(
    "pywait",
    "[options] LOG [CLUSTER[.PROC][-LAST]]",
    "Wait until the jobs in a user log have terminated or been removed. Needs no running pool.\n"
    "Exits with 0 once they have, and otherwise with 1. Jobs that did not exit with 0 are named on stderr;\n"
    "for an exit status that judges the jobs, use pywatch_q.",
    "pywait -wait 600 job.log 12",
    [
        Flag("wait", "give up after this long", "TIME"),
        Flag("num", "wait for only this many jobs", "COUNT", excludes=("allevents",)),
        Flag("status", "print a line when a job is submitted, starts or ends"),
        Flag("echo", "print the events; formats follow a colon: ISO_DATE,UTC,JSON,XML", takes_letters=True),
        Flag("allevents", "read on when the jobs have ended: to the log's end, or until -wait"),
        Flag("debug", "like -status, on stderr", takes_letters=True),
        Flag("log", "another way to name the log", "LOG"),
    ],
)

_PLAIN_SUCCESS = "Normal termination (return value 0)"
_MAX_NAMED = 3
_STATUS_WORDS: dict[int, str] = {
    EventType.SUBMIT: "submitted",
    EventType.EXECUTE: "executing on host",
    EventType.JOB_TERMINATED: "completed",
    EventType.JOB_ABORTED: "aborted",
}


class Watch:
    """Collects the selected jobs' outcomes, and prints the events that the flags ask for."""

    def __init__(self, arguments: Arguments, job: str | None) -> None:
        self.outcomes = Outcomes()
        self._selection = _selection(job)
        self._formats = _echo_formats(arguments)
        streams = {"status": sys.stdout, "debug": sys.stderr}
        self._status_streams = [stream for flag, stream in streams.items() if arguments.has(flag)]
        self._to_the_end = arguments.has("allevents")
        self._count = arguments.integer("num", least=1)

    def catch_up(self, reader: LogReader) -> str | None:
        """Read the new events. Return the final message if the wait is over, or else None."""
        for record in reader.records():
            if all(record[place] in wanted for place, wanted in self._selection):
                # Parsing details is slow, and the usual ending needs none.
                is_unusual_end = (
                    record.number == EventType.JOB_TERMINATED and _PLAIN_SUCCESS not in record.body
                )
                self.outcomes.add(
                    record.event(with_details=is_unusual_end or record.number == EventType.SUBMIT)
                )
                self._show(record, is_unusual_end)
        if self._count:
            # The misspelling is condor_wait's, and scripts look for it.
            done = len(self.outcomes.ended) >= self._count
            return f"Specifed number of jobs ({self._count}) done." if done else None
        done = bool(self.outcomes.ended) and not self.outcomes.unfinished and not self._to_the_end
        return "All jobs done." if done else None

    @property
    def prints(self) -> bool:
        return self._formats is not None or bool(self._status_streams)

    def bar(self, title: str) -> Bar:
        ended = len(self.outcomes.ended)
        total = self._count or ended + len(self.outcomes.unfinished)
        return Bar(title, ended, total, has_trouble=not all(map(_is_clean, self.outcomes.ended.values())))

    def warn_of_failures(self) -> None:
        """Name the jobs that failed. As with condor_wait, the exit status says only that the wait ended."""
        ended = self.outcomes.ended
        if unclean := sorted(job for job, ending in ended.items() if not _is_clean(ending)):
            named = [
                f"{cluster}.{proc} {_describe(ended[cluster, proc])}"
                for cluster, proc in unclean[:_MAX_NAMED]
            ]
            more = ", ..." * (len(unclean) > _MAX_NAMED)
            problem = f"{len(unclean)} of {len(ended)} jobs did not exit with 0: {', '.join(named)}{more}."
            warn(Notice(problem, f"`pyq -why {unclean[0][0]}` says more."))

    def saw_a_job(self) -> bool:
        return bool(self.outcomes.ended or self.outcomes.unfinished)

    def _show(self, record: Record, is_unusual_end: bool) -> None:
        if self._formats is not None:
            from pybatchd.userlog.echo import echo

            sys.stdout.write(echo(record, self._formats))
        if self._status_streams and record.number in _STATUS_WORDS:
            line = f"{record.cluster}.{record.proc}.{record.subproc} {_STATUS_WORDS[record.number]}"
            if record.number == EventType.EXECUTE:
                line += f" {record.event().details.get('ExecuteHost', '')}"
            elif is_unusual_end and (ending := self.outcomes.ended.get((record.cluster, record.proc))):
                line += f": it {_describe(ending)}"
            for stream in self._status_streams:
                print(line, file=stream)


def _is_clean(ending: JobEnding) -> bool:
    return ending.terminated and ending.signal < 0 and ending.exit_code <= 0


def _describe(ending: JobEnding) -> str:
    if not ending.terminated:
        return "was removed"
    if ending.signal >= 0:
        return f"was killed by signal {ending.signal}"
    return f"exited with code {ending.exit_code}"


def _selection(job: str | None) -> list[tuple[int, range]]:
    """Return the indexes of the Record fields that must match, each with its numbers. -1 matches any."""
    if job is None:
        return []
    if "-" in job and (spans := parse_job_spans(job)):
        wanted = {"cluster": range(spans[0].cluster, spans[-1].cluster + 1), "proc": spans[0].procs}
        return [(Record._fields.index(field), numbers) for field, numbers in wanted.items() if numbers]
    if not re.fullmatch(r"(-1|[0-9]{1,18})(\.(-1|[0-9]{1,18})){0,2}\.?", job):
        raise UserError(f"Couldn't understand job number: {job}", ID_FORMS)
    parts = zip(("cluster", "proc", "subproc"), job.rstrip(".").split("."), strict=False)
    return [
        (Record._fields.index(field), range(int(part), int(part) + 1))
        for field, part in parts
        if part != "-1"
    ]


def _echo_formats(arguments: Arguments) -> list[str] | None:
    if not arguments.has("echo"):
        return None
    from pybatchd.userlog.echo import FORMATS

    letters = ",".join(given.letters for given in arguments.flags if given.name == "echo")
    formats = letters.upper().replace(",", " ").split()
    for name in formats:
        if name not in FORMATS:
            raise UserError(f'-echo has no format "{name}".', f"Use {', '.join(FORMATS)}.")
    if "JSON" in formats and "XML" in formats:
        raise UserError("the formats JSON and XML of -echo do not go together.", "Give one of them.")
    return formats


def _log_and_job(arguments: Arguments) -> tuple[str, str | None]:
    words = [*filter(None, [arguments.value("log")]), *arguments.words]
    if not words:
        raise UserError("Name the log file to watch.", "For example: pywait job.log")
    if len(words) > 2:
        raise UserError(f"Extra argument: {words[2]}", f"Usage: pywait {COMMAND.usage}")
    return words[0], words[1] if len(words) == 2 else None


def _nothing_to_wait_for(log: str, job: str | None) -> UserError:
    if not os.path.exists(log):
        return UserError(
            f"Couldn't open {log}: No such file or directory", "Give the file that `log =` names."
        )
    subject = f"job {job}" if job else "any jobs"
    return UserError(f"{log} does not mention {subject}.", "Give the file that the job's `log =` names.")


def _time_limit(arguments: Arguments) -> float | None:
    if (text := arguments.value("wait")) is None:
        return None
    if (seconds := parse_duration(text)) is None:
        raise UserError(f'-wait needs a time, not "{text[:80]}".', DURATION_FORMS)
    return seconds


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    log, job = _log_and_job(arguments)
    watch = Watch(arguments, job)
    limit_s = _time_limit(arguments)
    reads_once = arguments.has("allevents") and not limit_s
    # With these flags a log may stay empty for as long as the user cares to wait.
    expects_jobs = not (arguments.has("num") or arguments.has("allevents"))
    started = time.monotonic()
    with LogReader(log) as reader, Bars(None if watch.prints else sys.stderr) as bars:
        while (closing_line := watch.catch_up(reader)) is None:
            sys.stdout.flush()
            waited_s = time.monotonic() - started
            expired = reads_once or waited_s >= (math.inf if limit_s is None else limit_s)
            out_of_grace = expired or waited_s >= FIRST_EVENT_GRACE_S
            if out_of_grace and not watch.saw_a_job() and (expects_jobs or not os.path.exists(log)):
                raise _nothing_to_wait_for(log, job)
            if reads_once:
                return 0
            if expired:
                break
            if bars.is_due:
                bars.draw({log: watch.bar(os.path.basename(log))})
            time.sleep(LOOK_INTERVAL_S)
    print(closing_line or "Time expired.", flush=True)
    watch.warn_of_failures()
    return 0 if closing_line else 1
