"""The starter's event loop, which joins its connections, its core and the executions of its runs."""

from __future__ import annotations

import os

import structlog

from pybatchd.common.base.path_map import parse_path_map
from pybatchd.common.config import Config
from pybatchd.common.platform.process_tracking import clear_leftover_jobs
from pybatchd.common.platform.process_tracking.tracker import ProcessTracker
from pybatchd.common.platform.sigcont import on_sigcont
from pybatchd.common.platform.spawn import make_room_for_descriptors, prepare_to_spawn
from pybatchd.common.pool.home import Home
from pybatchd.common.protocol.messages.nodes import NodeOrder
from pybatchd.common.protocol.messages.runs import FreezeRun
from pybatchd.common.protocol.messages.streams import DialStream
from pybatchd.daemons.runtime.container_runtimes import read_runtimes
from pybatchd.daemons.runtime.daemon import Daemon, now
from pybatchd.daemons.runtime.loop import EventLoop
from pybatchd.daemons.runtime.threads import Threads
from pybatchd.daemons.starter.core import CoreSettings, StarterCore
from pybatchd.daemons.starter.events import ExecutionEvent
from pybatchd.daemons.starter.execution.context import ExecutionContext
from pybatchd.daemons.starter.execution.deliveries import BundleTransfer
from pybatchd.daemons.starter.execution.execution import Execution
from pybatchd.daemons.starter.execution.scratch_folders import ScratchFolders
from pybatchd.daemons.starter.execution.slot_runner import SlotRunner
from pybatchd.daemons.starter.journal import Journal
from pybatchd.daemons.starter.orders import (
    AskToStop,
    CloseBundle,
    ExecutionOrder,
    Kill,
    OpenBundle,
    ServeSlot,
)
from pybatchd.daemons.starter.plan.cpu_share import CpuSettings
from pybatchd.daemons.starter.plan.environment import HostEnvironment, inheritable
from pybatchd.daemons.starter.sandbox.input_cache import InputCache
from pybatchd.daemons.starter.sandbox.shadow_links import ShadowLinks
from pybatchd.daemons.starter.sandbox.transfer_settings import TransferSettings

_THREADS = 16
# A slot holds a thread only while its jobs are short.
_SLOT_THREADS = 512
_SAMPLE_INTERVAL_S = 1.0
_MAX_SAMPLES_PER_SECOND = 100
# A slot needs two for its journals, one each for its process, its link to the shadow and a file in transfer,
# up to ten for its cgroup, and six for its pipes.
_DESCRIPTORS_PER_RUN = 21
# A stream needs one each for its link and its process, and six for its pipes.
_DESCRIPTORS_PER_STREAM = 8

log = structlog.get_logger()


async def serve(daemon: Daemon) -> None:
    clear_leftover_jobs(daemon.home)
    prepare_to_spawn(daemon.config.integer("JOB_OPEN_FILES"))
    method = (daemon.config.text("JOB_TRACKING") or "auto").lower()
    tracker = ProcessTracker(daemon.home, method)
    if method in ("auto", tracker.method):
        log.info("tracking_jobs", method=tracker.method)
    else:
        log.warning("tracking_jobs", method=tracker.method, reason=f"we may not create a {method} here")
    threads, slot_threads = Threads(_THREADS), Threads(_SLOT_THREADS)
    try:
        await _Shell(daemon, tracker, threads, slot_threads).run()
    finally:
        threads.close()
        slot_threads.close()
        tracker.close()
        clear_leftover_jobs(daemon.home)


class _Shell:
    """Feeds events to the core, and passes the core's orders to each run's Execution."""

    def __init__(
        self, daemon: Daemon, tracker: ProcessTracker, threads: Threads, slot_threads: Threads
    ) -> None:
        self._daemon = daemon
        self._loop: EventLoop[ExecutionEvent] = EventLoop()
        # The joint transfers of the bundles whose jobs have sandboxes.
        self._transfers: dict[str, BundleTransfer] = {}
        self._runners: set[SlotRunner] = set()
        self._executions: dict[str, Execution] = {}
        self._stream_count = 0
        self._core = StarterCore(_settings(daemon.config))
        self._context = ExecutionContext(
            tracker,
            threads,
            slot_threads,
            Journal(daemon.home.worker_folder / "bundles"),
            daemon.network,
            ShadowLinks(daemon.network),
            _host_environment(daemon.home),
            daemon.home,
            ScratchFolders(str(daemon.home.execute_folder), daemon.nursery),
            self._loop.post,
            TransferSettings.read(daemon.config),
            InputCache(daemon.home, threads, daemon.nursery, self._requested_disk_bytes),
        )
        self._configure(daemon.config)

    async def run(self) -> None:
        core, loop = self._core, self._loop
        self._daemon.is_quiet = lambda: core.is_quiet
        self._daemon.has_cache = self._context.input_cache.has_files
        self._daemon.on_reconfig = self._configure
        on_sigcont(self._context.note_sigcont)
        for recovered in self._context.journal.recover():
            core.recover(*recovered)
        self._daemon.listen(loop.carry)
        while True:
            events = await loop.take(core.wake_at)
            orders: list[ExecutionOrder] = loop.perform(core.step(events, now()))
            for order in orders:
                self._carry_out(order)
            for runner in self._runners:
                runner.hand_over_if_in_the_way()

    def _configure(self, config: Config) -> None:
        self._core.reconfigure(_settings(config))
        self._context.transfer_settings = TransferSettings.read(config)
        self._context.input_cache.configure(config)
        path_map = parse_path_map(config.text("PATH_MAP") or "")
        inherited = inheritable(os.environ) if config.boolean("JOB_INHERITS_STARTER_ENVIRONMENT") else {}
        context = self._context
        context.host = context.host._replace(path_map=path_map, inherited=inherited)
        context.failure_delay_s = config.number("STARTER_FAILURE_DELAY")
        context.helper_grace_s = config.number("JOB_HELPER_GRACE")
        context.enable_ssh_to_job = config.expression("ENABLE_SSH_TO_JOB")
        context.cpu = CpuSettings.read(config)
        context.runtimes = read_runtimes(config)
        self._set_sample_interval()

    def _requested_disk_bytes(self) -> int:
        return sum(execution.requested_disk_bytes for execution in self._executions.values())

    def _set_sample_interval(self) -> None:
        """Measure each job less often when there are many, so that the total cost stays bounded."""
        wanted_s = min(_SAMPLE_INTERVAL_S, self._core.settings.update_interval_s)
        self._context.sample_interval_s = max(wanted_s, len(self._executions) / _MAX_SAMPLES_PER_SECOND)

    def _carry_out(self, order: ExecutionOrder) -> None:
        if isinstance(order, OpenBundle):
            self._context.journal.open(order.bundle)
            if (start := order.bundle.start).transfer:
                previous = self._transfers.get(start.after)
                self._transfers[start.bundle] = BundleTransfer(
                    order.bundle, self._context, previous, self._daemon.nursery
                )
        elif isinstance(order, CloseBundle):
            self._context.journal.delete(order.bundle)
            if transfer := self._transfers.pop(order.bundle.start.bundle, None):
                transfer.close()
        elif isinstance(order, ServeSlot):
            runner = SlotRunner(order, self._context, self._transfers, self._start_execution)
            self._runners.add(runner)
            self._note_load()
            self._daemon.nursery.start_soon(self._serve_slot, runner)
        elif execution := self._execution_of(order.run):
            match order:
                case AskToStop():
                    execution.ask_to_stop(order)
                case Kill():
                    execution.kill(order.is_hold_or_removal)
                case NodeOrder():
                    execution.take_node_order(order)
                case FreezeRun():
                    execution.freeze(order.frozen)
                case DialStream():
                    self._daemon.nursery.start_soon(self._serve_stream, execution, order)
        elif isinstance(order, Kill):
            for transfer in self._transfers.values():
                transfer.cancel_delivery_of(order.run)

    def _execution_of(self, run: str) -> Execution | None:
        """Return the run's Execution, taking the run from its slot's thread if need be."""
        if run not in self._executions:
            for runner in self._runners:
                runner.hand_over(run)
        return self._executions.get(run)

    async def _serve_slot(self, runner: SlotRunner) -> None:
        await runner.serve()
        self._runners.remove(runner)
        self._note_load()

    def _start_execution(self, execution: Execution) -> None:
        self._executions[execution.name] = execution
        self._daemon.nursery.start_soon(self._execute, execution)

    async def _execute(self, execution: Execution) -> None:
        await execution.run()
        del self._executions[execution.name]
        self._note_load()

    async def _serve_stream(self, execution: Execution, order: DialStream) -> None:
        self._stream_count += 1
        self._note_load()
        await execution.streams.dial(order)
        self._stream_count -= 1

    def _note_load(self) -> None:
        busy_slots = len(self._runners) + len(self._executions)
        make_room_for_descriptors(
            _DESCRIPTORS_PER_RUN * busy_slots + _DESCRIPTORS_PER_STREAM * self._stream_count
        )
        self._context.tracker.keep_host_awake(busy_slots > 0)
        self._set_sample_interval()


def _host_environment(home: Home) -> HostEnvironment:
    user_home = os.path.expanduser("~")
    return HostEnvironment(str(home.path), user_home if os.access(user_home, os.W_OK) else "", home.owner)


def _settings(config: Config) -> CoreSettings:
    return CoreSettings(
        config.number("STARTER_UPDATE_INTERVAL"), config.integer("STARTER_MIN_FREE_MEMORY") * 1024
    )
