"""Checks a DAG and submits its manager, as condor_submit_dag does."""

from __future__ import annotations

import os
from collections.abc import Sequence

from pybatchd.common.base.errors import UserError
from pybatchd.common.base.paths import base_name
from pybatchd.common.base.truth import parse_truth
from pybatchd.common.dag.launch import DagOptions
from pybatchd.common.job.environment import split_delimited_environment
from pybatchd.common.pool.home import find_home
from pybatchd.common.submit.values import unquoted
from pybatchd.common.textfile import read_text
from pybatchd.jobs.dag_submission import DagSubmission
from pybatchd.rpc.connect import Target
from pybatchd.terminal.cli import Arguments, Command, Flag, warn

COMMAND = Command(
    "pysubmit_dag",
    "[options] DAG_FILE",
    "Check a DAG and its nodes' submit files, and run it. A DAG that failed resumes from its rescue file.",
    "pysubmit_dag flow.dag\npysubmit_dag -force -maxjobs 10 flow.dag",
    [
        Flag("force", "start afresh: set the rescue files aside, and empty the logs"),
        Flag("no_submit", "check the DAG and write its .condor.sub file, but do not run it"),
        Flag("maxjobs", "the most nodes with jobs in the queue; 0 is no limit", "N"),
        Flag("maxidle", "submit no node while this many jobs are idle", "N"),
        Flag("maxpre", "the most PRE scripts at once", "N"),
        Flag("maxpost", "the most POST scripts at once", "N"),
        Flag("maxhold", "the most HOLD scripts at once", "N"),
        Flag("batch-name", "name the DAG in pyq", "NAME", ("batch_name",)),
        Flag("priority", "add this to the priority of every node", "N"),
        Flag("config", "a file of DAGMAN_ settings", "FILE"),
        Flag("append", "add a line to the manager's submit description", "LINE"),
        Flag("insert_sub_file", "add a file's lines to the manager's submit description", "FILE"),
        Flag("autorescue", "whether to resume from the newest rescue file", "yes|no"),
        Flag("dorescuefrom", "resume from this rescue file, and set newer ones aside", "N"),
        Flag("alwaysrunpost", "run a POST script even if the PRE script fails", group="post"),
        Flag("dontalwaysrunpost", "skip the POST script if the PRE script fails (default)", group="post"),
        Flag("usedagdir", "run the DAG in its own folder"),
        Flag("outfile_dir", "where the .dagman.out file goes", "FOLDER"),
        Flag("import_env", "give the DAG's scripts all of this environment"),
        Flag("include_env", "give the DAG's scripts these variables, separated by commas", "NAMES"),
        Flag("insert_env", "set variables for the DAG, separated by ; or by a leading |", "NAME=VALUE"),
        Flag("update_submit", "write the .condor.sub file anew (default)"),
        Flag("no_recurse", "write a sub-DAG's .condor.sub file when it starts (default)"),
        Flag("suppress_notification", "nodes send no mail", group="mail"),
        Flag("dont_suppress_notification", "nodes send the mail that they ask for (default)", group="mail"),
        Flag(
            "notification", "when to send mail about the DAG itself: never, always, complete or error", "WHEN"
        ),
        Flag("verbose", "also print the settings that the DAG runs with"),
        Flag("debug", "no effect: the .dagman.out file has one level of detail", "0..7"),
        Flag("submitmethod", "no effect: the manager submits its nodes in one way", "0|1"),
        Flag("allowversionmismatch", "no effect: versions are not compared"),
    ],
)

_LIMITS = {
    "maxjobs": "DAGMAN_MAX_JOBS_SUBMITTED",
    "maxidle": "DAGMAN_MAX_JOBS_IDLE",
    "maxpre": "DAGMAN_MAX_PRE_SCRIPTS",
    "maxpost": "DAGMAN_MAX_POST_SCRIPTS",
    "maxhold": "DAGMAN_MAX_HOLD_SCRIPTS",
}
_RULE = "-" * 71


def main(argv: Sequence[str] | None = None) -> int:
    return COMMAND.run(_submit_dag, argv)


def _submit_dag(arguments: Arguments) -> int:
    target, options = Target(find_home()), _options(arguments)
    lines = [f"notification = {when}"] if (when := arguments.value("notification")) else []
    lines += [read_text(path, "submit file") for path in arguments.values("insert_sub_file")]
    folder = os.path.dirname(arguments.words[0]) if arguments.has("usedagdir") else ""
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
    if options.force:
        print("Renaming rescue DAGs newer than number 0")
    elif dag.launch.rescue:
        print(f"Running rescue DAG {int(dag.launch.rescue[-3:])}")
    dag.write_files()
    if not arguments.has("no_submit"):
        print(f"Submitting job(s).\n1 job(s) submitted to cluster {dag.submit()}.")
    _list_files(options, folder, was_submitted=not arguments.has("no_submit"))
    return 0


def _options(arguments: Arguments) -> DagOptions:
    if not arguments.words:
        raise UserError("name the DAG file to run.", "For example: pysubmit_dag flow.dag")
    if len(arguments.words) > 1:
        raise UserError("only one DAG file can run at a time.", "Join them with SPLICE lines in a new one.")
    config, folder = arguments.value("config"), arguments.value("outfile_dir")
    if folder and os.path.lexists(folder) and not os.path.isdir(folder):
        raise UserError(f'"{folder}" is not a folder.', "Give -outfile_dir another name.")
    if arguments.has("force") and arguments.integer("dorescuefrom"):
        raise UserError("-force starts afresh, and -dorescuefrom resumes.", "Give only one of them.")
    for flag, most in (("debug", 7), ("submitmethod", 1)):
        if (arguments.integer(flag) or 0) > most:
            raise UserError(f"-{flag} needs a number from 0 to {most}.")
    return DagOptions(
        dag=base_name(arguments.words[0]) if arguments.has("usedagdir") else arguments.words[0],
        config=config and os.path.abspath(config),
        outfile_dir=folder and os.path.abspath(folder),
        rescue_from=arguments.integer("dorescuefrom") or 0,
        force=arguments.has("force"),
        overrides=_overrides(arguments),
    )


def _overrides(arguments: Arguments) -> dict[str, str]:
    values = {setting: arguments.integer(flag) for flag, setting in _LIMITS.items()}
    values["DAGMAN_DEFAULT_PRIORITY"] = arguments.integer("priority", least=None)
    if (text := arguments.value("autorescue")) is not None:
        values["DAGMAN_AUTO_RESCUE"] = truth = {"0": False, "1": True}.get(text, parse_truth(text))
        if truth is None:
            raise UserError(f'-autorescue needs 1, 0, yes or no, not "{text}".')
    for given in arguments.flags:
        if given.name in ("alwaysrunpost", "dontalwaysrunpost"):
            values["DAGMAN_ALWAYS_RUN_POST"] = given.name == "alwaysrunpost"
        elif given.name in ("suppress_notification", "dont_suppress_notification"):
            values["DAGMAN_SUPPRESS_NOTIFICATION"] = given.name == "suppress_notification"
    return {setting: str(value) for setting, value in values.items() if value is not None}


def _list_files(options: DagOptions, folder: str, was_submitted: bool) -> None:
    files = {
        "File for submitting this DAG to HTCondor": options.submit_file,
        "Log of DAGMan debugging messages": options.out_file,
        "Log of HTCondor library output": options.stdout_file,
        "Log of HTCondor library error messages": options.stderr_file,
        "Log of the life of condor_dagman itself": options.manager_log,
    }
    print(
        "",
        _RULE,
        *(f"{label:<51}: {os.path.join(folder, path)}" for label, path in files.items()),
        "",
        sep="\n",
    )
    if not was_submitted:
        print("-no_submit given, not submitting DAG to HTCondor. You can do this with:")
        print(f'"pysubmit {os.path.join(folder, options.submit_file)}"')
    print(_RULE)
