"""Turns the arguments of `Pool.submit_dag` into a checked DAG, as pysubmit_dag does with its flags."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from pybatchd.api.submit_description import Item, submit_lines
from pybatchd.api.values import whole_number
from pybatchd.common.base.errors import UserError
from pybatchd.common.dag.launch import DagOptions
from pybatchd.common.dag.resume_command import LIMIT_SETTINGS
from pybatchd.jobs.dag_submission import DagSubmission
from pybatchd.rpc.connect import Target

_MANAGERS_KEYWORDS = ("max_running", "after", "after_any", "notification", "notify_user")


def check_dag_run(
    target: Target,
    files: Sequence[str | os.PathLike[str]],
    force: bool,
    rerun: str | Iterable[str],
    keep_succeeded: bool,
    keywords: Item,
) -> DagSubmission:
    patterns = [rerun] if isinstance(rerun, str) else list(rerun)
    if force and (patterns or keep_succeeded):
        raise UserError("force starts afresh, and rerun and keep_succeeded resume.", "Give only one kind.")
    given = {name: value for name, value in keywords.items() if value is not None}
    batch_name = str(given.pop("batch_name", ""))
    overrides = {"DAGMAN_KEEP_SUCCEEDED_JOBS": "true"} if keep_succeeded else {}
    for name in LIMIT_SETTINGS.keys() & given.keys():
        overrides[LIMIT_SETTINGS[name]] = str(whole_number(name, given.pop(name), "a limit"))
    if unknown := sorted(given.keys() - _MANAGERS_KEYWORDS):
        known = ", ".join([*_MANAGERS_KEYWORDS, "batch_name", *LIMIT_SETTINGS])
        raise UserError(f"submit_dag has no argument {unknown[0]}.", f"Its keywords are {known}.")
    first, *others = (os.fspath(file) for file in files)
    options = DagOptions(first, force=force, overrides=overrides, more_dags=others, rerun=patterns)
    lines = [f"{name} = {text}" for name, text in submit_lines(given)]
    return DagSubmission(target, options, batch_name=batch_name, appended=lines)
