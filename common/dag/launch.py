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
from pybatchd.common.classad import ClassAd
from pybatchd.common.classad.literals import quote_line_form
from pybatchd.common.config import Config
from pybatchd.common.dag.file_cache import FileCache
from pybatchd.common.dag.loading import load_dag
from pybatchd.common.dag.model import Dag
from pybatchd.common.dag.rescue import finished_path, newest_rescue, rescue_path
from pybatchd.common.dag.settings import DagSettings, read_settings
from pybatchd.common.job.arguments import join_arguments
from pybatchd.common.job.environment import job_environment, join_environment
from pybatchd.common.macros import literal
from pybatchd.common.pool.home import HOME_VARIABLE
from pybatchd.common.submit.dag_managers import double_quoted, manager_keywords

# The manager gets the whole environment, for its nodes' submit files. Scripts get what this attribute lists.
SCRIPT_VARIABLES = "DAG_ScriptVariables"

# HTCondor's `.condor.sub` files set these for its own manager. To us they would be unsupported settings.
CONDOR_DAGMAN_VARIABLES = [
    f"_CONDOR_{name}"
    for name in (
        "DAGMAN_LOG",
        "MAX_DAGMAN_LOG",
        "DAGMAN_CONFIG_FILE",
        "SCHEDD_ADDRESS_FILE",
        "SCHEDD_DAEMON_AD_FILE",
    )
]

_FOR_ALL_SCRIPTS = (
    "_CONDOR_*,_PYBATCHD_*,PATH,PYTHONPATH,PERL*,PEGASUS_*,TZ,HOME,USER,LANG,LC_ALL,XDG_RUNTIME_DIR"
)
_SETS_VARIABLES = re.compile(r"^\s*(?:getenv|env|environment)\s*=", re.I | re.M)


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
    # Further DAG files to run beside `dag`, and whether the paths in each file are relative to its folder.
    more_dags: Sequence[str] = ()
    in_own_folders: bool = False
    # Patterns for the nodes that run again, with their descendants, although an earlier run finished them.
    rerun: Sequence[str] = ()

    @classmethod
    def parse(cls, words: Sequence[str]) -> DagOptions:
        parser = argparse.ArgumentParser(prog="dagman", description="Started by pysubmit_dag.")
        parser.add_argument("--dag", required=True)
        parser.add_argument("--config")
        parser.add_argument("--outfile-dir")
        parser.add_argument("--rescue-from", type=int, default=0)
        parser.add_argument("--force", action="store_true")
        parser.add_argument("--set", action="append", default=[], dest="overrides")
        parser.add_argument("--also", action="append", default=[], dest="more_dags")
        parser.add_argument("--in-own-folders", action="store_true")
        parser.add_argument("--rerun", action="append", default=[])
        given = vars(parser.parse_args(words))
        return cls(**{**given, "overrides": dict(word.split("=", 1) for word in given["overrides"])})

    def words(self) -> list[str]:
        values = {"config": self.config, "outfile-dir": self.outfile_dir, "rescue-from": self.rescue_from}
        return [
            f"--dag={self.dag}",
            *(f"--{name}={value}" for name, value in values.items() if value),
            *(["--force"] if self.force else []),
            *(f"--set={name}={text}" for name, text in self.overrides.items()),
            *(f"--also={path}" for path in self.more_dags),
            *(["--in-own-folders"] if self.in_own_folders else []),
            *(f"--rerun={pattern}" for pattern in self.rerun),
        ]

    def command(self) -> list[str]:
        """Return the manager's command line. -P keeps the user's folder off the module path."""
        return [sys.executable, "-P", "-m", "pybatchd.daemons.dagman", *self.words()]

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
    def halt_file(self) -> str:
        return f"{self.dag}.halt"

    @property
    def metrics_file(self) -> str:
        return f"{self.dag}.metrics"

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


def manager_environment(job: ClassAd) -> dict[str, str]:
    return {name: text for name, text in job_environment(job).items() if name not in CONDOR_DAGMAN_VARIABLES}


def prepare(
    options: DagOptions,
    folder: str,
    pool: Config,
    environment: Mapping[str, str],
    files: FileCache | None = None,
) -> Launch:
    """Read the DAG and its settings, without changing any file. `folder` may be "."."""
    paths = [os.path.realpath(resolve(folder, path)) for path in (options.dag, *options.more_dags)]
    if len(set(paths)) < len(paths):
        raise UserError("a DAG file is named twice.", "Name each one once.")
    dag, warnings = load_dag(options.dag, folder, files, options.more_dags, options.in_own_folders)
    config_file = resolve(folder, options.config) if options.config else dag.config_file
    if config_file and dag.config_file and os.path.realpath(config_file) != os.path.realpath(dag.config_file):
        problem = f'-config names "{config_file}", and the CONFIG line "{dag.config_file}".'
        raise UserError(problem, "Keep only one of them.", Location(dag.path))
    settings, notices = read_settings(
        pool, config_file, {**environment, **dag.environment}, options.overrides
    )
    if options.rescue_from:
        rescue: str | None = rescue_path(dag.rescue_stem, options.rescue_from)
    elif options.rerun:
        rescue = newest_rescue(dag.rescue_stem) or finished_path(dag.rescue_stem)
        if not os.path.exists(rescue):
            problem = "-rerun needs the results of an earlier run, and there is no rescue or .finished file."
            raise UserError(problem, "Submit the DAG without -rerun.", Location(dag.path))
    else:
        rescue = newest_rescue(dag.rescue_stem) if settings.auto_rescue and not options.force else None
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
    program, *arguments = options.command()
    literals = {
        "universe": "scheduler",
        "executable": _path(program),
        "arguments": double_quoted(join_arguments(arguments)),
        "initialdir": _path(os.path.abspath(launch.folder)),
        "getenv": "true",
        "environment": double_quoted(join_environment(variables)),
        "output": _path(options.stdout_file),
        "error": _path(options.stderr_file),
        "log": _path(options.manager_log),
        **manager_keywords(launch.exclusive_key, options.out_file, dag.counted_nodes),
        f"My.{SCRIPT_VARIABLES}": quote_line_form(",".join(wanted)),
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


def _path(path: str) -> str:
    """Quote a path only if it needs that, since programs that read this file take the quotes literally."""
    return path if re.fullmatch(r"[\w/.+-]+", path) else f'"{path}"'


def _one_line(text: str) -> str:
    if "\n" in text or "\r" in text:
        raise UserError(
            f"A DAG's paths and options cannot have a line break, as {text!r} does.", "Remove it."
        )
    return literal(text)
