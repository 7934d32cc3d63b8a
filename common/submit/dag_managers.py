"""The submit lines that make a job a DAG's manager, also for a `.condor.sub` file that HTCondor wrote."""

from __future__ import annotations

import os
import sys

from pybatchd.common.base.errors import Location
from pybatchd.common.base.paths import base_name, resolve
from pybatchd.common.base.splitting import split_arguments, split_old_arguments
from pybatchd.common.classad.literals import quote_line_form
from pybatchd.common.job.arguments import join_arguments
from pybatchd.common.macros import MacroTable, literal
from pybatchd.common.submit import values

MAX_FAILED_STARTS = 20
# ABORT-DAG-ON may ask for any exit code. The manager sets DAG_ExitCode to tell that from a crash.
HAS_FINISHED = "ExitBySignal =!= true && (ExitCode <= 2 || ExitCode =?= DAG_ExitCode)"
# The attributes of a manager's job that limit its run, by the flag of pysubmit_dag that sets each at first.
LIMIT_ATTRIBUTES = {
    "maxjobs": "DAGMan_MaxJobs",
    "maxidle": "DAGMan_MaxIdle",
    "maxpre": "DAGMan_MaxPreScripts",
    "maxpost": "DAGMan_MaxPostScripts",
    "maxhold": "DAGMan_MaxHoldScripts",
}

_KEEPS_DYING = f"NumJobCompletions - DAG_SoundStart >= {MAX_FAILED_STARTS}"
_STOP_GRACE_S = 5


def manager_keywords(dag_path: str, out_file: str, nodes: int) -> dict[str, str]:
    """Return the keywords that restart a manager, let it clean up, and keep its DAG from running twice."""
    hold_reason = f"The DAG's manager died {MAX_FAILED_STARTS} times in a row. See {out_file}."
    return {
        "job_max_vacate_time": str(_STOP_GRACE_S),
        "on_exit_remove": HAS_FINISHED,
        "on_exit_hold": f"!({HAS_FINISHED}) && {_KEEPS_DYING}",
        "on_exit_hold_reason": quote_line_form(hold_reason),
        "My.CleansUpOnRemoval": "true",
        "My.ExclusiveKey": quote_line_form(os.path.realpath(dag_path)),
        "My.DAG_SoundStart": "0",
        "My.DAG_NodesTotal": str(nodes),
    }


def double_quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def adopt_condor_dagman(table: MacroTable, cwd: str, where: Location) -> None:
    """If the macros describe a job of condor_dagman, or of a wrapper around it, make that our manager."""

    def value(name: str) -> str:
        return table.expand(f"$({name})", where).strip()

    universe = table.get("universe")
    if not universe or universe.text.strip().lower() != "scheduler" or table.get("My.CleansUpOnRemoval"):
        return
    attribute, text = values.arguments(value("arguments"))
    words = (split_arguments if attribute == "Arguments" else split_old_arguments)(text)
    flags = [word.lower() for word in words[:-1]]
    is_dagman = base_name(values.unquoted(value("executable"))).removesuffix(".exe") == "condor_dagman"
    if "-dag" not in flags or not (is_dagman or "-lockfile" in flags):
        return
    dag = words[flags.index("-dag") + 1]
    folder = resolve(cwd, values.unquoted(value("initialdir")) or ".")
    keywords = manager_keywords(resolve(folder, dag), f"{dag}.dagman.out", 0)
    # The schedd removes a manager's jobs with it in any case.
    keywords["My.OtherJobRemoveRequirements"] = ""
    if is_dagman:
        # The file's own path leads to HTCondor's program, or to nothing.
        keywords["executable"] = f'"{sys.executable}"'
        keywords["arguments"] = double_quoted(
            join_arguments(["-P", "-m", "pybatchd.commands.pydagman", *words])
        )
    for name, text in keywords.items():
        table.define(name, literal(text), where)
    for name, text in (
        ("JobBatchName", f"{literal(base_name(dag))}+$(Cluster)"),
        ("JobBatchId", "$(Cluster).0"),
    ):
        if not (table.get(f"My.{name}") or table.get(name) or table.get(f"batch_{name[8:]}")):
            table.define(f"My.{name}", quote_line_form(text), where)
