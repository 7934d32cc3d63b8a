"""The flags that say how a DAG runs, which pysubmit_dag and pydagman share."""

from __future__ import annotations

import os
from collections.abc import Sequence

from pybatchd.common.base.errors import UserError
from pybatchd.common.base.truth import parse_truth
from pybatchd.common.dag.launch import DagOptions
from pybatchd.common.dag.resume_command import LIMIT_SETTINGS
from pybatchd.terminal.cli import Arguments, Flag

RUN_FLAGS = [
    Flag("maxjobs", "the most nodes with jobs in the queue; 0 is no limit", "N"),
    Flag("maxidle", "submit no node while this many jobs are idle", "N"),
    Flag("maxpre", "the most PRE scripts at once", "N"),
    Flag("maxpost", "the most POST scripts at once", "N"),
    Flag("maxhold", "the most HOLD scripts at once", "N"),
    Flag("priority", "add this to the priority of every node", "N"),
    Flag("config", "a file of DAGMAN_ settings", "FILE"),
    Flag("autorescue", "whether to resume from the newest rescue file", "yes|no"),
    Flag("dorescuefrom", "resume from this rescue file, and set newer ones aside", "N"),
    Flag("alwaysrunpost", "run a POST script even if the PRE script fails", group="post"),
    Flag("dontalwaysrunpost", "skip the POST script if the PRE script fails (default)", group="post"),
    Flag("usedagdir", "run each DAG file in its own folder"),
    Flag("outfile_dir", "where the .dagman.out file goes", "FOLDER"),
    Flag("suppress_notification", "nodes send no mail", group="mail"),
    Flag("dont_suppress_notification", "nodes send the mail that they ask for (default)", group="mail"),
    Flag("debug", "no effect: the .dagman.out file has one level of detail", "0..7"),
    Flag("submitmethod", "no effect: the manager submits its nodes in one way", "0|1"),
    Flag("allowversionmismatch", "no effect: versions are not compared"),
]

_SWITCHES = {
    "alwaysrunpost": ("DAGMAN_ALWAYS_RUN_POST", True),
    "dontalwaysrunpost": ("DAGMAN_ALWAYS_RUN_POST", False),
    "suppress_notification": ("DAGMAN_SUPPRESS_NOTIFICATION", True),
    "dont_suppress_notification": ("DAGMAN_SUPPRESS_NOTIFICATION", False),
    "keep-succeeded": ("DAGMAN_KEEP_SUCCEEDED_JOBS", True),
}


def options_from(arguments: Arguments, files: Sequence[str]) -> DagOptions:
    if not files:
        raise UserError("name the DAG file to run.", "For example: pysubmit_dag flow.dag")
    config, folder = arguments.value("config"), arguments.value("outfile_dir")
    if folder and os.path.lexists(folder) and not os.path.isdir(folder):
        raise UserError(f'"{folder}" is not a folder.', "Give -outfile_dir another name.")
    for flag, most in (("debug", 7), ("submitmethod", 1)):
        if (arguments.integer(flag) or 0) > most:
            raise UserError(f"-{flag} needs a number from 0 to {most}.")
    return DagOptions(
        dag=files[0],
        more_dags=files[1:],
        in_own_folders=arguments.has("usedagdir"),
        config=config and os.path.abspath(config),
        outfile_dir=folder and os.path.abspath(folder),
        rescue_from=arguments.integer("dorescuefrom") or 0,
        overrides=_overrides(arguments),
    )


def _overrides(arguments: Arguments) -> dict[str, str]:
    values = {setting: arguments.integer(flag) for flag, setting in LIMIT_SETTINGS.items()}
    values["DAGMAN_DEFAULT_PRIORITY"] = arguments.integer("priority", least=None)
    if (text := arguments.value("autorescue")) is not None:
        values["DAGMAN_AUTO_RESCUE"] = truth = {"0": False, "1": True}.get(text, parse_truth(text))
        if truth is None:
            raise UserError(f'-autorescue needs 1, 0, yes or no, not "{text}".')
    values.update(_SWITCHES[given.name] for given in arguments.flags if given.name in _SWITCHES)
    return {setting: str(value) for setting, value in values.items() if value is not None}
