"""Checks a DAG and submits its manager, as condor_submit_dag does."""

from __future__ import annotations

import contextlib
import itertools
import os
import time
from collections.abc import Sequence

from pybatchd.commands.cli import Arguments, Command, Flag, warn
from pybatchd.common.classad import quote
from pybatchd.common.config import load_config
from pybatchd.common.dag.launch import Launch, Options, describe_manager, prepare
from pybatchd.common.dag.node_jobs import submit_context
from pybatchd.common.dag.preflight import check_nodes
from pybatchd.common.dag.rescue import apply_rescue, retire_rescues
from pybatchd.common.dag.texts import replace_file
from pybatchd.common.errors import Notice, UserError
from pybatchd.common.home import Home, NoPoolError, find_home
from pybatchd.common.job.environment import job_environment, split_old_environment
from pybatchd.common.paths import base_name, folder_of
from pybatchd.common.submit import read_submit
from pybatchd.common.textfile import read_text
from pybatchd.common.wire.client import Target, connect
from pybatchd.common.wire.submitting import submit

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
        Flag("insert_sub_file", "add a file's lines to that description", "FILE"),
        Flag("autorescue", "whether to resume from the newest rescue file", "0|1"),
        Flag("dorescuefrom", "resume from this rescue file, and set newer ones aside", "N"),
        Flag("alwaysrunpost", "run a POST script even if the PRE script fails"),
        Flag("dontalwaysrunpost", "do not (default)"),
        Flag("usedagdir", "run the DAG in its own folder"),
        Flag("outfile_dir", "where the .dagman.out file goes", "FOLDER"),
        Flag("import_env", "give the DAG all of this environment"),
        Flag("include_env", "give it these variables, separated by commas", "NAMES"),
        Flag("insert_env", "set variables for it, separated by semicolons", "NAME=VALUE"),
        Flag("update_submit", "write the .condor.sub file anew (default)"),
        Flag("no_recurse", "write a sub-DAG's .condor.sub file when it starts (default)"),
        Flag("suppress_notification", "send no email (default)"),
        Flag("notification", "only never is supported", "WHEN"),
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
    home, options = find_home(), _options(arguments)
    if Target(home).is_remote_user:
        raise UserError("a DAG needs its files on the schedd's host.", "Run pysubmit_dag on a submit host.")
    inserted = [read_text(path, "submit file") for path in arguments.values("insert_sub_file")]
    if arguments.has("usedagdir"):
        os.chdir(folder_of(arguments.words[0]))
    config = load_config(home.path, "DAGMAN")
    launch = prepare(options, ".", config, os.environ)
    _refuse_second_run(home, launch, needs_pool=not arguments.has("no_submit"))
    text = describe_manager(
        launch,
        str(home.path),
        batch_name=arguments.value("batch-name"),
        getenv=["true"] if arguments.has("import_env") else arguments.values("include_env"),
        environment=split_old_environment(";".join(arguments.values("insert_env"))),
        appended=[*inserted, *arguments.values("append")],
    )
    context = submit_context(config, os.getcwd(), dict(os.environ), time.time())
    manager = read_submit(text, options.submit_file, context)
    clusters = manager.clusters(itertools.count(1).__next__)
    if manager.jobs != 1:
        raise UserError(f"the added lines make {manager.jobs} managers.", "Leave out their queue statement.")
    warnings = launch.warnings + manager.warnings
    if launch.rescue:
        warnings += apply_rescue(launch.dag, launch.rescue)
    context = context._replace(environment=job_environment(clusters[0].ad))
    for notice in warnings + check_nodes(launch.dag, launch.settings, context):
        warn(notice)
    _prepare_files(launch, text)
    if not arguments.has("no_submit"):
        (queued,) = submit(home, manager.clusters)
        print(f"Submitting job(s).\n1 job(s) submitted to cluster {queued.cluster}.")
    _list_files(options, was_submitted=not arguments.has("no_submit"))
    return 0


def _options(arguments: Arguments) -> Options:
    if not arguments.words:
        raise UserError("name the DAG file to run.", "For example: pysubmit_dag flow.dag")
    if len(arguments.words) > 1:
        raise UserError("only one DAG file can run at a time.", "Join them with SPLICE lines in a new one.")
    if (arguments.value("notification") or "never").lower() != "never":
        warn(Notice("-notification has no effect, since no email is sent.", "Use a FINAL node."))
    config, folder = arguments.value("config"), arguments.value("outfile_dir")
    if folder and not os.path.isdir(folder):
        raise UserError(f'there is no folder "{folder}" for -outfile_dir.', "Create it, or correct the name.")
    if arguments.has("force") and arguments.has("dorescuefrom"):
        raise UserError("-force starts afresh, and -dorescuefrom resumes.", "Give only one of them.")
    return Options(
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
    if arguments.has("autorescue"):
        values["DAGMAN_AUTO_RESCUE"] = bool(arguments.integer("autorescue"))
    for given in arguments.flags:
        if given.name in ("alwaysrunpost", "dontalwaysrunpost"):
            values["DAGMAN_ALWAYS_RUN_POST"] = given.name == "alwaysrunpost"
    return {setting: str(value) for setting, value in values.items() if value is not None}


def _refuse_second_run(home: Home, launch: Launch, needs_pool: bool) -> None:
    """The schedd would refuse it too, but only after we had replaced the live run's files."""
    selection = {"constraint": f"ExclusiveKey =?= {quote(launch.exclusive_key)}"}
    cursor = ""
    with contextlib.suppress(*[] if needs_pool else [NoPoolError]), connect(home, "schedd") as schedd:
        while cursor is not None:
            page = schedd.ask("QueryJobs", selection=selection, projection=["ClusterId"], cursor=cursor)
            if page["jobs"]:
                cluster = page["jobs"][0]["ClusterId"]
                raise UserError(
                    f"{launch.options.dag} is already running, as job {cluster}.0.",
                    f"Wait for it, or remove it with `pyrm {cluster}`.",
                )
            cursor = page["next"]


def _prepare_files(launch: Launch, description: str) -> None:
    options = launch.options
    if options.force:
        print("Renaming rescue DAGs newer than number 0")
        retire_rescues(launch.dag.path)
        for path in (options.out_file, options.manager_log, options.stdout_file, options.stderr_file):
            with contextlib.suppress(FileNotFoundError):
                os.remove(path)
    elif launch.rescue:
        print(f"Running rescue DAG {int(launch.rescue[-3:])}")
    replace_file(options.submit_file, description)
    # Whoever follows the run at once must find these.
    for path in (options.out_file, options.manager_log):
        if not os.path.lexists(path):
            open(path, "ab").close()


def _list_files(options: Options, was_submitted: bool) -> None:
    files = {
        "File for submitting this DAG to HTCondor": options.submit_file,
        "Log of DAGMan debugging messages": options.out_file,
        "Log of HTCondor library output": options.stdout_file,
        "Log of HTCondor library error messages": options.stderr_file,
        "Log of the life of condor_dagman itself": options.manager_log,
    }
    print("", _RULE, *(f"{label:<51}: {path}" for label, path in files.items()), "", sep="\n")
    if not was_submitted:
        print("-no_submit given, not submitting DAG to HTCondor. You can do this with:")
        print(f'"pysubmit {options.submit_file}"')
    print(_RULE)
