"""Queues ended jobs again."""

from __future__ import annotations

import sys
from itertools import groupby

from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.job.ids import JobId, JobSpan, require_job_spans
from pybatchd.jobs.batch_queries import batches_of
from pybatchd.jobs.schedd_client import ScheddClient, open_schedd
from pybatchd.terminal.cli import Arguments, Command, Flag, warn
from pybatchd.terminal.display import printable
from pybatchd.terminal.target import TARGET_FLAGS, target_from

COMMAND = Command(
    "pyrerun",
    "[options] (CLUSTER[-LAST] | CLUSTER.PROC[-LAST])... [NAME=VALUE]...",
    "Queue a cluster's failed jobs again, or the named jobs whatever their outcome, from what the pool has "
    "stored. They become a new cluster of the same batch. NAME=VALUE changes them, as pyqedit would.",
    "pyrerun 12\npyrerun 12.10-20 request_memory=2G",
    [
        Flag("removed", "also take a cluster's removed jobs"),
        Flag("terse", "print only the first and last job id of each new cluster"),
        *TARGET_FLAGS,
    ],
)
_MAX_NAMED = 8


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    from pybatchd.jobs.edit_request import edit_request
    from pybatchd.jobs.rerun import rerun, rows_of

    spans = [span for word in arguments.words if "=" not in word for span in require_job_spans(word)]
    if not spans:
        raise UserError("no jobs were named.", "Give a cluster, as in `pyrerun 12`.")
    pairs = [word.partition("=")[::2] for word in arguments.words if "=" in word]
    for name, text in pairs:
        if "$(" in text.replace("$$(", ""):
            raise UserError(f"the value of {name} has a macro, which only a submit can expand.")
    edit = edit_request(pairs) if pairs else None
    warnings: list[str] = []
    with open_schedd(target_from(arguments)) as client:
        clusters, left_out = rerun(
            client,
            spans,
            edit,
            with_removed=arguments.has("removed"),
            on_warning=lambda _, text: warnings.append(text),
        )
        notes = _not_taken(client, spans, arguments.has("removed"))
    if not clusters:
        problem = "no job was queued again." if left_out else "no job has failed, so none was queued again."
        raise UserError(
            problem, " ".join([*left_out, *notes]) or "To rerun a job anyway, name it, as in 12.3."
        )
    for cluster in clusters:
        if arguments.has("terse"):
            print(f"{cluster.id}.0 - {cluster.id}.{cluster.size - 1}")
        else:
            print(f"Rerunning {_as_ranges(rows_of(cluster))}.")
            print(f"{cluster.size} job(s) submitted to cluster {cluster.id}.")
    sys.stdout.flush()
    for text in (*left_out, *notes, *warnings):
        warn(Notice("\n".join(map(printable, text.splitlines()))))
    return 1 if left_out else 0


def _not_taken(client: ScheddClient, spans: list[JobSpan], with_removed: bool) -> list[str]:
    """Say which jobs of the named clusters went wrong without failing, since users may expect those too."""
    whole = [span.cluster for span in spans if span.procs is None]
    notes = []
    for cluster, batch in batches_of(client, whole, each_alone=True).items():
        if held := batch.counts.get("held"):
            notes.append(
                f"Held jobs in cluster {cluster}: {held}. `pyq -why {cluster}` says how to free them."
            )
        if (removed := batch.counts.get("removed")) and not with_removed:
            notes.append(f"Removed jobs in cluster {cluster}: {removed}. -removed reruns those too.")
    return notes[:_MAX_NAMED]


def _as_ranges(rows: list[JobId]) -> str:
    runs = ([*run] for _, run in groupby(enumerate(sorted(rows)), lambda each: each[1].proc - each[0]))
    spans = [JobSpan(run[0][1].cluster, range(run[0][1].proc, run[-1][1].proc + 1)) for run in runs]
    return ", ".join(map(str, spans[:_MAX_NAMED])) + (" and more" if len(spans) > _MAX_NAMED else "")
