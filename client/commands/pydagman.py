"""Starts a DAG's manager from condor_dagman's command line, as a generated `.condor.sub` file has it."""

from __future__ import annotations

import os
import sys

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.dag.launch import CONDOR_DAGMAN_VARIABLES
from pybatchd.common.platform.exec_program import become
from pybatchd.jobs.dag_flags import RUN_FLAGS, options_from
from pybatchd.terminal.cli import Arguments, Command, Flag

_DONE_BY_SUBMIT = "no effect: it took effect when the .condor.sub file was written"

COMMAND = Command(
    "pydagman",
    "[options] -dag DAG_FILE...",
    "Manage a DAG from inside a scheduler-universe job, as condor_dagman does.\n"
    "This serves .condor.sub files that another program wrote. To start a DAG yourself, use pysubmit_dag.",
    "pydagman -p 0 -f -l . -Lockfile flow.dag.lock -Dag flow.dag",
    [
        Flag("dag", "a DAG file to run", "FILE"),
        *RUN_FLAGS,
        Flag("p", "no effect: the manager opens no port", "PORT"),
        Flag("f", "no effect: the manager always stays in the foreground"),
        Flag("l", "no effect: the .dagman.out file lies beside the DAG file", "FOLDER"),
        Flag("lockfile", "no effect: the schedd refuses a second run of the DAG", "FILE"),
        Flag("csdversion", "no effect: versions are not compared", "TEXT"),
        Flag("dagman", "no effect: sub-DAGs use this manager", "PROGRAM"),
        Flag("verbose", "no effect: the .dagman.out file has one level of detail"),
        *(Flag(name, _DONE_BY_SUBMIT) for name in ("force", "update_submit", "import_env", "do_recurse")),
        Flag("no_recurse", _DONE_BY_SUBMIT),
        *(Flag(name, _DONE_BY_SUBMIT, "TEXT") for name in ("notification", "include_env", "insert_env")),
        *(Flag(name, _DONE_BY_SUBMIT, "TEXT") for name in ("batch-name", "batch-id")),
    ],
)


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    options = options_from(arguments, [*arguments.values("dag"), *arguments.words])
    if "CONDOR_ID" not in os.environ:
        raise UserError("a DAG's manager runs as a job.", f"Start it with `pysubmit_dag {options.dag}`.")
    given = {name: os.environ.pop(name, None) for name in CONDOR_DAGMAN_VARIABLES}
    options = attrs.evolve(options, config=options.config or given["_CONDOR_DAGMAN_CONFIG_FILE"])
    become(options.command())


if __name__ == "__main__":
    sys.exit(main())
