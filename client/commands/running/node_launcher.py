"""Stands in for ssh when `mpirun` on a parallel job's node 0 starts its daemon on a node.

Its arguments are a file from `daemons/starter/streams/launcher_files.py`, the pid of `mpirun`, a node's name
and a command. It has the command killed when `mpirun` dies, and it waits out a restart of the pool's daemons.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import sys
import time
from functools import partial
from typing import Any

from pybatchd.commands.running.shell import NO_STATUS
from pybatchd.commands.running.standard_files import write_output
from pybatchd.common.base.errors import UserError
from pybatchd.common.job.match_macros import SCRATCH_DIR_MARKER
from pybatchd.common.job.streams import parse_node_host
from pybatchd.common.platform.shells import leave_process_group
from pybatchd.common.pool.home import Home
from pybatchd.common.protocol.messages.streams import HangUp, RunCommand, StreamData, StreamUse
from pybatchd.jobs.streams import Pump, open_stream
from pybatchd.rpc.connect import RefusedError, Target
from pybatchd.rpc.connection import UnreachableError

_HOST_WAIT_S = 30.0
_RETRY_PAUSE_S = 0.5
# mpirun passes its own variables on by itself.
_OF_MPIRUN = ("OMPI_", "ORTE_", "PMIX_", "PMI_", "HYDRA_", "HYDI_")
# How a daemon is told to reach mpirun: by a host's name that may be unknown, or by all of its addresses.
_WAY_BACK = re.compile(r"(?<=--control-port )\S+(?=:\d+)|(?<=;tcp://)[\d.,]+(?=:\d+)")


def main() -> int:
    _, path, mpirun, host, *words = sys.argv
    # A signal to all of mpirun's group must leave this process to end the ranks.
    leave_process_group()
    with open(path, encoding="utf-8") as file:
        job = json.load(file)
    try:
        node = f"{job['job']}.{parse_node_host(host)}"
        return _Launch(job, int(mpirun)).run(node, _request(job, " ".join(words)))
    except UserError as error:
        print(f"pybatchd: cannot start ranks on {host}: {error}", file=sys.stderr)
        return NO_STATUS


def _request(job: dict[str, Any], line: str) -> RunCommand:
    """Pass on the folder, and the variables that the job's script has set, as paths of the other node."""
    given = job["environment"]
    changed = {
        name: value
        for name, value in os.environ.items()
        if given.get(name) != value and not name.startswith(_OF_MPIRUN)
    }
    folder = os.getcwd()
    spellings = "|".join(map(re.escape, {job["scratch"], os.path.realpath(job["scratch"])}))
    scratch = re.compile(rf"({spellings})(?![\w.-])")
    changed["PWD"] = folder
    changed = {name: scratch.sub(SCRATCH_DIR_MARKER, value) for name, value in changed.items()}
    changed["PYBATCHD_FIRST_FOLDER"] = folder
    if ":" not in given["MASTER_ADDR"]:
        line = _WAY_BACK.sub(given["MASTER_ADDR"], line)
    return RunCommand(line, environment=changed, name=os.urandom(8).hex())


class _Launch:
    def __init__(self, job: dict[str, Any], mpirun: int) -> None:
        self._job = job
        self._mpirun = mpirun
        self._is_signalled = False
        for number in signal.Signals:
            if number.name in ("SIGTERM", "SIGINT", "SIGHUP"):
                signal.signal(number, self._note_signal)

    def run(self, node: str, request: RunCommand) -> int:
        job, has_started = self._job, False
        target = Target(Home(job["home"]), job["schedd"])
        while True:
            try:
                stream = open_stream(target, node, StreamUse.LAUNCH, _HOST_WAIT_S, job["run"], job["ticket"])
            except UserError as error:
                # Once the command runs, a refusal is retried too, since the node's startd may be restarting.
                if isinstance(error, RefusedError) and not has_started:
                    raise
            else:
                has_started = True
                pump = Pump(stream.connection, lambda _: b"", _write_if_possible)
                pump.send(request)
                with contextlib.suppress(UnreachableError):
                    return pump.run(partial(self._hang_up_if_unwanted, pump)).status
            time.sleep(_RETRY_PAUSE_S)

    def _note_signal(self, *_: object) -> None:
        self._is_signalled = True

    def _hang_up_if_unwanted(self, pump: Pump) -> None:
        if self._is_signalled or os.getppid() != self._mpirun:
            pump.send(HangUp())


def _write_if_possible(part: StreamData) -> None:
    """A dead mpirun reads nothing, and this process must live on to end its ranks."""
    with contextlib.suppress(OSError):
        write_output(part)


if __name__ == "__main__":
    sys.exit(main())
