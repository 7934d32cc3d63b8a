"""The program that does one task for the central host. Its last line of output is the answer."""

from __future__ import annotations

import json
import sys

from pybatchd.common.pool.home import Home, find_home
from pybatchd.common.protocol.messages.fleet import HostTask, TaskKind
from pybatchd.common.protocol.records import to_record
from pybatchd.hosts import pool_control
from pybatchd.hosts.own_tasks import Task, answer_task


def _restart(home: Home, task: HostTask) -> list[list[object]]:
    pool_control.restart_pool(home)
    return []


def _examine(home: Home, task: HostTask) -> list[list[object]]:
    from pybatchd.commands.master.doctor.run_checks import own_results

    return [list(result) for result in own_results(home)]


if __name__ == "__main__":
    wanted = to_record(HostTask, json.loads(sys.argv[1]))
    others: dict[TaskKind, Task] = {TaskKind.RESTART: _restart, TaskKind.DOCTOR: _examine}
    print(json.dumps(vars(answer_task(find_home(), wanted, others.get(wanted.kind)))))
