"""What a finished run left behind, read without the product's own log reader."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from support.events import events_by_job

_RETURN_VALUE = re.compile(r"^005 \((\d+)\.(\d+)\.\d+\) .*\n\t\(1\) .*return value (\d+)", re.MULTILINE)
_ATTRIBUTES = ("JobStatus", "ExitCode", "NumJobStarts", "JobRunCount", "LastRemoteHost")


class Run(NamedTuple):
    """As the job recorded it. `end` is None if it was cut short."""

    token: str
    host: str
    code: int
    start: float
    end: float | None = None


class Job(NamedTuple):
    """All that is known under one job's name."""

    runs: list[Run]
    history: list[dict]
    events: list[int]
    logged_code: int | None
    # The text of each output, or None.
    outputs: list[str | None]


def read_runs(record):
    runs = defaultdict(dict)
    for line in record.read_text("utf-8").splitlines():
        what, name, token, time, *more = line.split(" ", 5)
        if what == "start":
            host = Path(more[1]).relative_to(record.parent).parts[0]
            runs[name][token] = Run(token, host, int(more[0]), float(time))
        else:
            runs[name][token] = runs[name][token]._replace(end=float(time))
    return {name: list(each.values()) for name, each in runs.items()}


def read_history(host):
    """The finished jobs and DAG managers, by the names that the workload gave them."""
    history = defaultdict(list)
    with host.entered():
        for ad in host.history():
            facts = {name: ad.get(name) for name in _ATTRIBUTES}
            name = ad.string("ChaosName") or ad.string("ChaosDag")
            history[name].append({"Id": f"{ad['ClusterId']}.{ad['ProcId']}", **facts})
    return history


def read_jobs(submission, folder, runs, history):
    log = _text(folder / "jobs.log") or ""
    events = events_by_job(log)
    codes = {f"{int(cluster)}.{int(proc)}": int(code) for cluster, proc, code in _RETURN_VALUE.findall(log)}
    jobs = {}
    for name in submission.parents:
        entries = history.get(name, [])
        job_id = entries[0]["Id"] if entries else ""
        outputs = [_text(folder / f"{name}.{suffix}") for suffix in ("stdout", "result")]
        jobs[name] = Job(runs.get(name, []), entries, events.get(job_id, []), codes.get(job_id), outputs)
    return jobs


def _text(path):
    return path.read_text("utf-8", "replace") if path.exists() else None
