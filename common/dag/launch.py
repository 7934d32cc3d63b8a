"""How a DAG's manager is started: its options, its files and the submit description of its job."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Mapping, Sequence

import attrs

from pybatchd.common.base.errors import Location, Notice, UserError
from pybatchd.common.base.paths import base_name, resolve
from pybatchd.common.classad.literals import quote_line_form
from pybatchd.common.config import Config
from pybatchd.common.dag.file_cache import FileCache
from pybatchd.common.dag.loading import load_dag
from pybatchd.common.dag.model import Dag
from pybatchd.common.dag.rescue import newest_rescue, rescue_path
from pybatchd.common.dag.settings import DagSettings, read_settings
from pybatchd.common.job.arguments import join_arguments
from pybatchd.common.job.environment import join_environment
from pybatchd.common.macros import literal
from pybatchd.common.pool.home import HOME_VARIABLE

MAX_FAILED_STARTS = 20
# The manager gets the whole environment, for its nodes' submit files. Scripts get what this attribute lists.
SCRIPT_VARIABLES = "DAG_ScriptVariables"

_FOR_ALL_SCRIPTS = (
    "_CONDOR_*,_PYBATCHD_*,PATH,PYTHONPATH,PERL*,PEGASUS_*,TZ,HOME,USER,LANG,LC_ALL,XDG_RUNTIME_DIR"
)
_SETS_VARIABLES = re.compile(r"^\s*(?:getenv|env|environment)\s*=", re.I | re.M)
# ABORT-DAG-ON may ask for any exit code. The manager sets DAG_ExitCode to tell that from a crash.
_HAS_FINISHED = "ExitBySignal =!= true && (ExitCode <= 2 || ExitCode =?= DAG_ExitCode)"
_KEEPS_DYING = f"NumJobCompletions - DAG_SoundStart >= {MAX_FAILED_STARTS}"
_STOP_GRACE_S = 5


@attrs.frozen
class DagOptions:
    """The manager's command line. Paths are relative to its working folder."""

    dag: str
    config: str | None = None
    outfile_dir: str | None = None
    # The number of the rescue file to resume from. 0 means the newest, if DAGMAN_AUTO_RESCUE allows it.
    rescue_from: int = 0
    force: bool = False
    # Settings that the command line gave.
    overrides: Mapping[str, str] = attrs.Factory(dict)

    @classmethod
    def parse(cls, words: Sequence[str]) -> DagOptions:
        parser = argparse.ArgumentParser(prog="dagman", description="Started by pysubmit_dag.")
        parser.add_argument("--dag", required=True)
        parser.add_argument("--config")
        parser.add_argument("--outfile-dir")
        parser.add_argument("--rescue-from", type=int, default=0)
        parser.add_argument("--force", action="store_true")
        parser.add_argument("--set", action="append", default=[], dest="overrides")
        given = vars(parser.parse_args(words))
        return cls(**{**given, "overrides": dict(word.split("=", 1) for word in given["overrides"])})

    def words(self) -> list[str]:
        values = {"config": self.config, "outfile-dir": self.outfile_dir, "rescue-from": self.rescue_from}
        return [
            f"--dag={self.dag}",
            *(f"--{name}={value}" for name, value in values.items() if value),
            *(["--force"] if self.force else []),
            *(f"--set={name}={text}" for name, text in self.overrides.items()),
        ]

    @property
    def submit_file(self) -> str:
        return f"{self.dag}.condor.sub"

    @property
    def out_file(self) -> str:
        stem = resolve(self.outfile_dir, base_name(self.dag)) if self.outfile_dir else self.dag
        return f"{stem}.dagman.out"

    @property
    def stdout_file(self) -> str:
        return f"{self.dag}.lib.out"

    @property
    def stderr_file(self) -> str:
        return f"{self.dag}.lib.err"

    @property
    def manager_log(self) -> str:
        return f"{self.dag}.dagman.log"

    @property
    def nodes_log(self) -> str:
        return f"{self.dag}.nodes.log"


@attrs.define
class Launch:
    """A DAG that is about to run in `folder`."""

    options: DagOptions
    folder: str
    dag: Dag
    settings: DagSettings
    # The rescue file to resume from, which is not applied yet.
    rescue: str | None
    warnings: list[Notice]

    @property
    def exclusive_key(self) -> str:
        return os.path.realpath(resolve(self.folder, self.options.dag))


def prepare(
    options: DagOptions,
    folder: str,
    pool: Config,
    environment: Mapping[str, str],
    files: FileCache | None = None,
) -> Launch:
    """Read the DAG and its settings, without changing any file. `folder` may be "."."""
    dag, warnings = load_dag(options.dag, folder, files=files)
    config_file = resolve(folder, options.config) if options.config else dag.config_file
    if config_file and dag.config_file and os.path.realpath(config_file) != os.path.realpath(dag.config_file):
        problem = f'-config names "{config_file}", and the CONFIG line "{dag.config_file}".'
        raise UserError(problem, "Keep only one of them.", Location(dag.path))
    settings, notices = read_settings(
        pool, config_file, {**environment, **dag.environment}, options.overrides
    )
    if options.rescue_from:
        rescue: str | None = rescue_path(dag.path, options.rescue_from)
    else:
        rescue = newest_rescue(dag.path) if settings.auto_rescue and not options.force else None
    return Launch(options, folder, dag, settings, rescue, warnings + notices)


def describe_manager(
    launch: Launch,
    home: str,
    *,
    batch_name: str | None = None,
    getenv: Sequence[str] = (),
    environment: Mapping[str, str] | None = None,
    appended: Sequence[str] = (),
) -> str:
    """Return the text of `flow.dag.condor.sub`, the submit file of the manager's job."""
    options, dag = launch.options, launch.dag
    variables = {**dag.environment, **(environment or {}), HOME_VARIABLE: home}
    lists = [_FOR_ALL_SCRIPTS, launch.settings.getenv, *dag.inherited_variables, *getenv, *variables]
    wanted = dict.fromkeys(re.findall(r"[^,;\s]+", ",".join(lists)))
    if any(map(_SETS_VARIABLES.search, appended)):
        wanted = {"*": None}
    # -P keeps the user's folder off the module path.
    arguments = join_arguments(["-P", "-m", "pybatchd.daemons.dagman", *options.words()])
    hold_reason = f"The DAG's manager died {MAX_FAILED_STARTS} times in a row. See {options.out_file}."
    literals = {
        "universe": "scheduler",
        "executable": f'"{sys.executable}"',
        "arguments": _in_double_quotes(arguments),
        "initialdir": f'"{os.path.abspath(launch.folder)}"',
        "getenv": "true",
        "environment": _in_double_quotes(join_environment(variables)),
        "output": f'"{options.stdout_file}"',
        "error": f'"{options.stderr_file}"',
        "log": f'"{options.manager_log}"',
        "job_max_vacate_time": str(_STOP_GRACE_S),
        "on_exit_remove": _HAS_FINISHED,
        "on_exit_hold": f"!({_HAS_FINISHED}) && {_KEEPS_DYING}",
        "on_exit_hold_reason": quote_line_form(hold_reason),
        "My.CleansUpOnRemoval": "true",
        "My.ExclusiveKey": quote_line_form(launch.exclusive_key),
        f"My.{SCRIPT_VARIABLES}": quote_line_form(",".join(wanted)),
        "My.DAG_SoundStart": "0",
        "My.DAG_NodesTotal": str(dag.counted_nodes),
    }
    name = _one_line(batch_name) if batch_name else f"{_one_line(base_name(options.dag))}+$(Cluster)"
    return "\n".join(
        [
            "# The job of a DAG's manager. pysubmit_dag writes this file anew for each run.",
            *(f"{keyword} = {_one_line(text)}" for keyword, text in literals.items()),
            f"My.JobBatchName = {quote_line_form(name)}",
            'My.JobBatchId = "$(Cluster).0"',
            *(f"My.{attribute} = {text}" for attribute, text in dag.job_attributes.items()),
            *appended,
            "queue\n",
        ]
    )


def _in_double_quotes(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def _one_line(text: str) -> str:
    if "\n" in text or "\r" in text:
        raise UserError(
            f"A DAG's paths and options cannot have a line break, as {text!r} does.", "Remove it."
        )
    return literal(text)
