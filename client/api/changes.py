"""Editing and rerunning jobs, with Python values for the keywords."""

from __future__ import annotations

import warnings
from collections.abc import Mapping

from pybatchd.api.jobs import Jobs, Submission, sizes_of
from pybatchd.api.values import Raw, Value, macro_name, plain, submit_text
from pybatchd.common.base.errors import UserError
from pybatchd.common.job.ids import require_job_spans
from pybatchd.common.macros import literal
from pybatchd.common.protocol.messages.queue import Edit, EditJobs, Selection
from pybatchd.jobs.edit_request import edit_request
from pybatchd.jobs.rerun import rerun
from pybatchd.jobs.schedd_client import ScheddClient


def edit_jobs(client: ScheddClient, jobs: Jobs, priority_step: int, keywords: Mapping[str, Value]) -> int:
    step = plain(priority_step)
    if type(step) is not int or abs(step) >= 2**31:
        raise UserError(f"priority_step={step!r:.80} is not a whole number within ±{2**31 - 1}.")
    if not (keywords or step):
        raise UserError("no change was named.", "Give a keyword, as in max_running=8.")
    edit, selection = _edit_of(keywords), Selection(list(sizes_of(jobs)))
    if not selection.ids:
        return 0
    # A step must not be taken twice, so this request is not repeated if the connection is lost.
    with client.using() as schedd:
        acted = schedd.ask(EditJobs(selection, edit.changes, step, edit.keywords))
    if acted.wrong_status and not (acted.changed or acted.already_so):
        raise UserError("no job was changed.", " ".join(acted.notes))
    for note in acted.notes:
        warnings.warn(note, stacklevel=3)
    return acted.changed


def rerun_jobs(client: ScheddClient, jobs: Jobs, removed: bool, keywords: Mapping[str, Value]) -> Submission:
    spans = [span for name in sizes_of(jobs) for span in require_job_spans(name)]
    clusters, left_out = rerun(client, spans, _edit_of(keywords) if keywords else None, with_removed=removed)
    if left_out and not clusters:
        raise UserError("no job was queued again.", " ".join(left_out))
    for note in left_out:
        warnings.warn(note, stacklevel=3)
    return Submission(clusters={each.id: each.size for each in clusters}, _target=client.target)


def _edit_of(keywords: Mapping[str, Value]) -> Edit:
    named = ((macro_name(name), value) for name, value in keywords.items())
    return edit_request([(name, _expanded(submit_text(name, value))) for name, value in named])


def _expanded(text: str) -> str:
    if isinstance(text, Raw) and "$(" in text.replace("$$(", ""):
        raise UserError(f"{text!r:.80} has a macro, which only a submit can expand.")
    return text.replace(literal("$"), "$")
