"""Checks a DAG and submits its manager, as condor_submit_dag does."""

from __future__ import annotations

import os

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.dag.launch import DagOptions
from pybatchd.common.job.environment import split_delimited_environment
from pybatchd.common.pool.home import find_home
from pybatchd.common.submit.values import unquoted
from pybatchd.common.textfile import read_text
from pybatchd.jobs.dag_flags import RUN_FLAGS, options_from
from pybatchd.jobs.dag_submission import DagSubmission
from pybatchd.rpc.connect import Target
from pybatchd.terminal.cli import Arguments, Command, Flag, warn

COMMAND = Command(
    "pysubmit_dag",
    "[options] DAG_FILE...",
    "Check a DAG and its nodes' submit files, and run it. A DAG that failed resumes from its rescue file.",
    "pysubmit_dag flow.dag\npysubmit_dag -force -maxjobs 10 flow.dag\npysubmit_dag -rerun 'train*' flow.dag",
    [
        Flag("force", "start afresh: set the rescue files aside, and empty the logs"),
        Flag(
            "rerun",
            "also run these finished nodes and their descendants again",
            "PATTERN",
            excludes=("force",),
        ),
        Flag(
            "keep-succeeded",
            "in a failed node of many jobs, run only those that did not succeed",
            excludes=("force",),
        ),
        Flag("no_submit", "check the DAG and write its .condor.sub file, but do not run it"),
        Flag("append", "add a line to the manager's submit description", "LINE"),
        *RUN_FLAGS,
        Flag("max-running", "the most jobs that run at once", "N", ("max_running",)),
        Flag("after", "start only when this cluster or DAG has succeeded", "ID"),
        Flag("after-any", "start only when this cluster or DAG has ended", "ID", ("after_any",)),
        Flag("batch-name", "name the DAG in pyq", "NAME", ("batch_name",)),
        Flag("insert_sub_file", "add a file's lines to the manager's submit description", "FILE"),
        Flag("import_env", "give the DAG's scripts all of this environment"),
        Flag("include_env", "give the DAG's scripts these variables, separated by commas", "NAMES"),
        Flag("insert_env", "set variables for the DAG, separated by ; or by a leading |", "NAME=VALUE"),
        Flag("update_submit", "write the .condor.sub file anew (default)"),
        Flag("no_recurse", "write a sub-DAG's .condor.sub file when it starts (default)"),
        Flag(
            "notification",
            "when to send mail about the DAG itself: never, always, complete, error or batch",
            "WHEN",
        ),
        Flag("verbose", "also print the settings that the DAG runs with"),
    ],
)

_MAX_NAMES = 10
_RULE = "-" * 71


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    target, (options, folder) = Target(find_home()), _options(arguments)
    lines = [f"notification = {when}"] if (when := arguments.value("notification")) else []
    for flag in ("max-running", "after", "after-any"):
        if given := arguments.values(flag):
            lines.append(f"{flag.replace('-', '_')} = {','.join(given)}")
    lines += [read_text(path, "submit file") for path in arguments.values("insert_sub_file")]
    os.chdir(folder or ".")
    environment: dict[str, str] = {}
    for text in arguments.values("insert_env"):
        environment |= split_delimited_environment(text)
    dag = DagSubmission(
        target,
        options,
        needs_pool=not arguments.has("no_submit"),
        batch_name=unquoted(arguments.value("batch-name") or ""),
        getenv=["true"] if arguments.has("import_env") else arguments.values("include_env"),
        environment=environment,
        appended=[*lines, *arguments.values("append")],
    )
    for notice in dag.warnings:
        warn(notice)
    if arguments.has("verbose"):
        print(*(f"{name} = {value}" for name, value in dag.launch.settings._asdict().items()), sep="\n")
    _say_what_runs(dag)
    dag.write_files()
    if not arguments.has("no_submit"):
        print(f"Submitting job(s).\n1 job(s) submitted to cluster {dag.submit()}.")
    _list_files(options, folder, was_submitted=not arguments.has("no_submit"))
    return 0


def _options(arguments: Arguments) -> tuple[DagOptions, str]:
    """Return the options, and the folder in which the manager runs."""
    options = options_from(arguments, arguments.words)
    if arguments.has("force") and options.rescue_from:
        raise UserError("-force starts afresh, and -dorescuefrom resumes.", "Give only one of them.")
    options = attrs.evolve(options, force=arguments.has("force"), rerun=arguments.values("rerun"))
    if options.in_own_folders and not options.more_dags:
        folder, name = os.path.split(options.dag)
        return attrs.evolve(options, dag=name, in_own_folders=False), folder
    return options, ""


def _say_what_runs(dag: DagSubmission) -> None:
    launch = dag.launch
    if launch.options.force:
        print("Renaming rescue DAGs newer than number 0")
    elif launch.rescue and launch.rescue[-3:].isdecimal():
        print(f"Running rescue DAG {int(launch.rescue[-3:])}")
    if names := [node.name for node in dag.rerun_nodes]:
        more = f" and {len(names) - _MAX_NAMES} more" if len(names) > _MAX_NAMES else ""
        print(f"Running {len(names)} node(s) again: {', '.join(names[:_MAX_NAMES])}{more}.")
    if kept := sum(node.succeeded_jobs.jobs for node in launch.dag.nodes if node.succeeded_jobs):
        is_kept = launch.settings.keep_succeeded_jobs
        plan = "are kept" if is_kept else "run again; -keep-succeeded would keep them"
        print(f"{kept} job(s) of unfinished nodes had succeeded, and {plan}.")


def _list_files(options: DagOptions, folder: str, was_submitted: bool) -> None:
    files = {
        "File for submitting this DAG to HTCondor": options.submit_file,
        "Log of DAGMan debugging messages": options.out_file,
        "Log of HTCondor library output": options.stdout_file,
        "Log of HTCondor library error messages": options.stderr_file,
        "Log of the life of condor_dagman itself": options.manager_log,
    }
    lines = (f"{label:<51}: {os.path.join(folder, path)}" for label, path in files.items())
    print("", _RULE, *lines, "", sep="\n")
    if not was_submitted:
        print("-no_submit given, not submitting DAG to HTCondor. You can do this with:")
        print(f'"pysubmit {os.path.join(folder, options.submit_file)}"')
    print(_RULE)
