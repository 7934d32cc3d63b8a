"""A batch's summary in words, for `pyhistory -summary`, the Python API and notifications."""

from __future__ import annotations

import time

from pybatchd.common.base.printable import printable
from pybatchd.common.pool.failed_nodes import Ask, failure_lines
from pybatchd.common.protocol.messages.batches import BatchInfo, BatchSummary, Distribution, FailureGroup

_STATES = ("succeeded", "failed", "removed", "held", "suspended", "running", "idle", "unknown")
_MAX_GROUPS = 5
_MAX_CHARS = 110


def summary_text(summary: BatchSummary, ask: Ask, now: float) -> str:
    """Return the summary with its failures, and the command to go on with. `ask` reads a DAG's nodes."""
    batch = summary.batch
    nodes = failure_lines(ask, batch.manager) if batch.nodes.get("failed") else []
    # A failed node's cause says more than the exit code of its job.
    groups = [group for group in summary.failures if not nodes or group.state == "held"]
    lines = summary_lines(summary.replace(failures=groups), now)
    if nodes:
        lines += ["", *nodes]
    elif batch.counts.get("failed") and not batch.manager:
        clusters = " ".join(map(str, summary.clusters_with_failures))
        lines += ["", f"To queue failed jobs again: pyrerun {clusters}"]
    return "\n".join(lines)


def summary_lines(summary: BatchSummary, now: float) -> list[str]:
    """Return lines that fit one screen. None begins with a user's text, or has a control character."""
    batch, measures = summary.batch, summary.measures
    took = _duration((now if batch.ended_at is None else batch.ended_at) - batch.submitted_at)
    lines = [
        f"{title_of(batch)}{' after' if batch.result else ' for'} {took}",
        f"Submitted {time.strftime('%Y-%m-%d %H:%M', time.localtime(batch.submitted_at))} by {batch.owner}"
        + f", as {batch.name}" * bool(batch.name),
        "",
    ]
    if nodes := batch.nodes:
        lines.append(
            "Nodes     {total:,}: {done:,} done, {failed:,} failed, {futile:,} skipped".format(**nodes)
        )
    counts = ", ".join(f"{batch.counts[state]:,} {state}" for state in _STATES if state in batch.counts)
    reruns = f" (after {_count(batch.reruns, 'rerun')})" * bool(batch.reruns)
    lines.append(f"Jobs      {sum(batch.counts.values()):,}{': ' * bool(counts)}{counts}{reruns}")
    if run := measures.get("run_s"):
        times = (_duration(each) for each in (run.least, run.quantile(0.5), run.most, run.total))
        lines.append("Run time  shortest {}, median {}, longest {}, total {}".format(*times))
    if cpus := measures.get("cpus"):
        asked = _requested(measures.get("request_cpus"), "")
        lines.append(f"CPU       median {cpus.quantile(0.5):.2f} cores, highest {cpus.most:.2f}{asked}")
    if memory := measures.get("memory_mb"):
        asked = _requested(measures.get("request_memory_mb"), " MB")
        lines.append(f"Memory    peak {memory.most:.0f} MB, median {memory.quantile(0.5):.0f} MB{asked}")
    requests = [f"request_cpus = {summary.enough_cpus}"] * bool(summary.enough_cpus)
    requests += [f"request_memory = {_size(summary.enough_memory_mb)}"] * bool(summary.enough_memory_mb)
    if requests and summary.ran_out_of_memory:
        lines.append(f"Request   {', '.join(requests)} or more, since jobs ran out of memory")
    elif requests:
        lines.append(f"Request   {', '.join(requests)} would have done")
    if summary.failures:
        lines += ["", *_group_lines(summary.failures)]
    return [_one_line(line) for line in lines]


def title_of(batch: BatchInfo) -> str:
    """Return a title that holds no text of the user's."""
    results = {"": "in the queue", "unknown": "ended"}
    return f"{'DAG' if batch.manager else 'Batch'} {batch.id}: {results.get(batch.result, batch.result)}"


def _group_lines(groups: list[FailureGroup]) -> list[str]:
    lines = []
    for group in groups[:_MAX_GROUPS]:
        lines.append(f"{_count(group.jobs, 'job')} {group.state}: {group.cause}")
        where, said = f" on {group.host}" * bool(group.host), f": {group.last_error}" * bool(group.last_error)
        lines.append(f"    for example {group.example}{where}{said}")
    if rest := groups[_MAX_GROUPS:]:
        jobs = sum(group.jobs for group in rest)
        lines.append(f"{_count(jobs, 'more job')}, with {_count(len(rest), 'other cause')}")
    return lines


def _requested(request: Distribution | None, unit: str) -> str:
    if request is None:
        return ""
    least = f"{request.least:.0f} to " * (request.least != request.most)
    return f", of {least}{request.most:.0f}{unit} requested"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 0):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def _size(megabytes: int) -> str:
    return f"{megabytes}M" if megabytes % 1024 else f"{megabytes // 1024}G"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _one_line(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _MAX_CHARS else f"{text[: _MAX_CHARS - 3]}..."
