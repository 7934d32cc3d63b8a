"""Runs the programs of STARTD_CRON (the probes), and posts the attributes that they print."""

from __future__ import annotations

import os
import re
from collections.abc import Callable

import attrs
import structlog
import trio

from pybatchd.common import textfile
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import Attribute
from pybatchd.common.classad.formats import parse_long
from pybatchd.common.config import Config
from pybatchd.common.config.startd_cron import SHORTEST_PAUSE_S, Probe, read_probes
from pybatchd.common.platform.probe_process import kill_probe, start_probe
from pybatchd.common.platform.process_tracking.orphan_probes import kill_orphan_probes, probe_variables
from pybatchd.common.pool.home import Home
from pybatchd.daemons.startd.model.events import Probed

MAX_OUTPUT_BYTES = 2**16
_END_OF_AD = re.compile(rb"(?m)^[ \t]*-.*\n")
_Publish = Callable[[dict[str, Attribute]], None]
log = structlog.get_logger()


def parse_output(output: bytes, prefix: str) -> dict[str, Attribute]:
    """Return the attributes of all ads in the output. A line that starts with a dash ends an ad."""
    text = re.sub(r"(?m)^[ \t]*-.*$", "", textfile.decode(output))
    return {prefix + name: value for ad in parse_long(text, "output") for name, value in ad.items()}


@attrs.define
class _Task:
    probe: Probe
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    has_run: trio.Event = attrs.Factory(trio.Event)


class Probes:
    """Runs each probe repeatedly. One that fails keeps its last attributes."""

    def __init__(self, nursery: trio.Nursery, post: Callable[[Probed], None], home: Home) -> None:
        kill_orphan_probes(home)
        self._home = home
        self._nursery = nursery
        self._post = post
        self._tasks: dict[str, _Task] = {}

    def configure(self, config: Config) -> None:
        try:
            wanted = read_probes(config)
        except UserError as error:
            # Only a configuration that an earlier release accepted gets this far.
            log.warning("probe_failed", reason=str(error))
            return
        for name, task in list(self._tasks.items()):
            if wanted.get(name) != task.probe or task.probe.reruns_on_reconfig:
                self._tasks.pop(name).scope.cancel()
            if name not in wanted:
                self._post(Probed(name, {}))
        for name, probe in wanted.items():
            if name not in self._tasks:
                self._tasks[name] = _Task(probe)
                self._nursery.start_soon(self._repeat, self._tasks[name])

    async def wait_for_first_runs(self) -> None:
        for task in list(self._tasks.values()):
            await task.has_run.wait()

    async def _repeat(self, task: _Task) -> None:
        probe, last_problem = task.probe, ""

        def publish(attributes: dict[str, Attribute]) -> None:
            task.has_run.set()
            self._post(Probed(probe.name, attributes))

        with task.scope:
            while True:
                began = trio.current_time()
                problem = await _run(probe, publish, probe_variables(self._home))
                if problem and problem != last_problem:
                    log.warning("probe_failed", probe=probe.name, reason=problem)
                last_problem = problem
                task.has_run.set()
                since = trio.current_time() if probe.is_continuous else began
                await trio.sleep_until(since + probe.period_s)


async def _run(probe: Probe, publish: _Publish, mark: dict[str, str]) -> str:
    """Run the probe once, and return what went wrong or an empty string."""
    try:
        with trio.fail_after(probe.timeout_s) as limit:
            process = await start_probe(probe.command, probe.cwd, {**os.environ, **probe.environment, **mark})
            try:
                output = await _read(process, probe, publish, limit)
                status = await process.wait()
            except BaseException:
                kill_probe(process)
                with trio.move_on_after(1, shield=True):
                    await process.wait()
                raise
        attributes = parse_output(output, probe.prefix)
    except trio.TooSlowError:
        return f"it ran past the limit of {probe.timeout_s:g} s"
    except (OSError, ValueError, UserError) as error:
        return str(error)
    # As in HTCondor, what it printed counts whatever its status.
    if attributes or not (status or probe.is_continuous):
        publish(attributes)
    return f"its exit status is {status}" if status else ""


async def _read(process: trio.Process, probe: Probe, publish: _Publish, limit: trio.CancelScope) -> bytes:
    """Return the probe's unpublished output. A continuous probe's ads are published as they come."""
    assert process.stdout
    output = b""
    async with process.stdout as pipe:
        async for chunk in pipe:
            output += chunk
            if probe.is_continuous and len(ads := _END_OF_AD.split(output)) > 1:
                output = ads[-1]
                publish(parse_output(ads[-2], probe.prefix))
                limit.deadline = trio.current_time() + probe.timeout_s
                await trio.sleep(SHORTEST_PAUSE_S)
            if len(output) > MAX_OUTPUT_BYTES:
                raise ValueError(f"it printed more than the limit of {MAX_OUTPUT_BYTES >> 10} KiB")
    return output
