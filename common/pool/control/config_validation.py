"""Checks the config files and makes a snapshot of them, and makes a daemon's settings from a snapshot."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from pybatchd.common.base.errors import Location, Notice, UserError
from pybatchd.common.config import Config, load_config
from pybatchd.common.config.handout import FOLDER, check_handout, read_folder
from pybatchd.common.config.slots import check_slot_config
from pybatchd.common.config.sources import VARIABLE_PREFIXES, ConfigSources
from pybatchd.common.macros.command import split_command
from pybatchd.common.pool.control.config_snapshot import Snapshot
from pybatchd.common.pool.control.processes import DASHBOARD, MASTER, SUPERVISED
from pybatchd.common.pool.dashboard_settings import check_dashboard
from pybatchd.common.pool.home import Home
from pybatchd.common.pool.spare_hosts import spare_addresses


def take_snapshot(home: Home, earlier_variables: Mapping[str, str]) -> tuple[Snapshot, list[Notice]]:
    """Read and check the files as each daemon sees them. Raises UserError if any part is bad."""
    environment = {**earlier_variables, **os.environ}
    configs = {
        name: load_config(home.path, name.upper(), environment=environment)
        for name in (MASTER, *SUPERVISED, "dagman")
    }
    for config in configs.values():
        config.refuse_mistakes()
    daemons = daemons_to_run(configs[MASTER])
    report_hook(configs[MASTER])
    spare_addresses(configs["collector"], usual_port=1)
    _check_backup_folder(home, configs[MASTER])
    if DASHBOARD in daemons:
        check_dashboard(configs[DASHBOARD], daemons)
    variables = {
        name: value for name, value in environment.items() if name.upper().startswith(VARIABLE_PREFIXES)
    }
    settings = {name: list(_own_settings(config)) for name, config in configs.items()}
    warnings = [notice for config in configs.values() for notice in config.warnings]
    if "startd" in daemons:
        warnings += check_slot_config(configs["startd"])
        if configs["startd"].text("STARTD_CRON_JOBLIST"):
            from pybatchd.common.config.startd_cron import read_probes

            read_probes(configs["startd"])
    handout = read_folder(home.path)
    if handout and "collector" in daemons:
        warnings += check_handout(home.path, handout)
    elif handout:
        problem = f"{home.path / FOLDER} is not handed out, because this is not the central host."
        warnings.append(Notice(problem, "Move its files to the central host."))
    snapshot = Snapshot(os.urandom(8).hex(), daemons, variables, settings, handout)
    return snapshot, list(dict.fromkeys(warnings))


def config_from(snapshot: Snapshot, home: Home, daemon: str) -> Config:
    sources = ConfigSources(str(home.path), os.environ, daemon.upper())
    for name, text, path, line in snapshot.settings[daemon]:
        sources.table.define_literal(name, text, Location(path, line))
    return Config(sources)


def daemons_to_run(config: Config) -> list[str]:
    names = {word.lower() for word in config.words("DAEMON_LIST")} - {"shadow", "starter"}
    if "schedd" in names:
        names |= {"shadow", "starter"}
    if "startd" in names:
        names.add("starter")
    return [name for name in SUPERVISED if name in names]


def report_hook(config: Config) -> list[str]:
    try:
        return split_command(config.text("DAEMON_REPORT_HOOK") or "")
    except ValueError:
        problem = "DAEMON_REPORT_HOOK has a quote that is not closed."
        raise UserError(problem, "Close it.", config.location("DAEMON_REPORT_HOOK")) from None


def _check_backup_folder(home: Home, config: Config) -> None:
    folder = config.text("BACKUP_DIR")
    if folder and (not os.path.isabs(folder) or Path(folder).is_relative_to(home.path)):
        remedy = "Give the full path of a folder elsewhere, best on another machine."
        problem = f"BACKUP_DIR = {folder} is relative, or lies inside the pool's folder."
        raise UserError(problem, remedy, config.location("BACKUP_DIR"))


def _own_settings(config: Config) -> Iterator[tuple[str, str, str, int]]:
    for definition in config.table.definitions():
        if not config.sources.is_shipped(definition):
            try:
                text = config.table.expand(definition.text, definition.where)
            except UserError:
                # The setting belongs to another subsystem, and was checked as that one sees it.
                continue
            yield definition.name, text, *definition.where
