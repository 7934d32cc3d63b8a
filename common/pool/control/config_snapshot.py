"""The configuration that was last accepted. Daemons read this, so a bad edit never reaches them."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from pybatchd.common.platform.json_files import blank_json, read_json, write_json
from pybatchd.common.pool.home import Home


class Snapshot(NamedTuple):
    serial: str
    # The daemons that the master runs.
    daemons: list[str]
    # The settings from the environment, which hold until the pool stops.
    variables: dict[str, str]
    # For each subsystem, all that differs from the shipped defaults: name, expanded value, file and line.
    settings: dict[str, list[tuple[str, str, str, int]]]
    # The checked files of handout.d, which the central host hands out. An older version stored none.
    handout: dict[str, str] | None = None


def save_snapshot(home: Home, snapshot: Snapshot) -> None:
    write_json(_snapshot_file(home), snapshot)


def read_snapshot(home: Home) -> Snapshot | None:
    fields = read_json(_snapshot_file(home))
    return Snapshot(*fields) if fields else None


def remove_snapshot(home: Home) -> None:
    blank_json(_snapshot_file(home))


def _snapshot_file(home: Home) -> Path:
    return home.run_folder / "config.json"
