"""The tasks that only read this host's state: its daemons, its logs and its settings."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence

from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.json_files import read_tail
from pybatchd.common.pool.control.config_snapshot import read_snapshot
from pybatchd.common.pool.control.config_validation import config_from
from pybatchd.common.pool.control.processes import MASTER, SUPERVISED, output_file
from pybatchd.common.pool.home import Home, NoPoolError
from pybatchd.common.pool.worker_names import kind_of, worker_name
from pybatchd.common.protocol.messages.fleet import MAX_LOG_LINES, HostAnswer, HostTask, TaskKind
from pybatchd.hosts.daemon_rows import daemon_rows

_MAX_BYTES_OF_A_LOG = 2**21
_MAX_BYTES_OF_ALL_LOGS = 2**22

Task = Callable[[Home, HostTask], Iterable[Sequence[object]]]


def answer_task(home: Home, task: HostTask, perform: Task | None = None) -> HostAnswer:
    try:
        return HostAnswer([json.dumps(list((perform or _TASKS[task.kind])(home, task)))])
    except UserError as error:
        return HostAnswer(
            [], f"{error.where}: {error.problem}" if error.where else error.problem, error.remedy
        )
    except OSError as error:
        return HostAnswer([], f"{error}.")


def _logs(home: Home, task: HostTask) -> Iterator[tuple[str, str]]:
    """Yield the name and the last lines of each log and error output that has any."""
    if task.daemon not in ("", MASTER, *SUPERVISED):
        raise UserError(
            f'"{task.daemon[:80]}" is not a daemon.', f"Name one of {MASTER}, {', '.join(SUPERVISED)}."
        )
    owners = sorted(path.name for path in home.log_folder.glob("*@*")) if home.is_system else []
    workers = [worker_name(kind, owner, True) for owner in owners for kind in ("shadow", "starter")]
    names = [name for name in (MASTER, *SUPERVISED, *workers) if task.daemon in ("", kind_of(name))]
    paths = [path for name in names for path in (home.log_file(name), output_file(home, name))]
    paths = [path for path in paths if read_tail(path, 1)]
    count = min(max(task.lines, 1), MAX_LOG_LINES)
    for path in paths:
        most_bytes = min(_MAX_BYTES_OF_A_LOG, _MAX_BYTES_OF_ALL_LOGS // len(paths))
        # A log that has just been rotated goes on in its predecessor.
        text = read_tail(path.with_name(f"{path.name}.1"), most_bytes) if path.suffix == ".log" else ""
        text = (text + read_tail(path, most_bytes))[-most_bytes:]
        yield str(path), "\n".join(text.rstrip("\n").split("\n")[-count:])


def _settings(home: Home, task: HostTask) -> Iterator[tuple[str, str, str, int]]:
    """Yield each setting in force with its expanded value, and its place unless it is a shipped one."""
    snapshot, daemon = read_snapshot(home), task.daemon or MASTER
    if snapshot is None:
        raise NoPoolError(home)
    if daemon not in snapshot.settings:
        raise UserError(f'"{daemon[:80]}" is not a daemon.', f"Name one of {', '.join(snapshot.settings)}.")
    config = config_from(snapshot, home, daemon)
    for each in config.table.definitions():
        place = ("", 0) if config.sources.is_shipped(each) else each.where
        with contextlib.suppress(UserError):
            yield each.name, config.table.expand(each.text, each.where), *place


_TASKS: dict[TaskKind, Task] = {
    TaskKind.STATUS: lambda home, task: daemon_rows(home),
    TaskKind.LOGS: _logs,
    TaskKind.CONFIG: _settings,
}
