"""The master's shell, which does the core's I/O: processes, connections, signals and files."""

from __future__ import annotations

import contextlib
import math
import os
from functools import partial

import structlog
import trio

from pybatchd import __version__
from pybatchd.common.base.errors import UserError
from pybatchd.common.config import Config
from pybatchd.common.platform.clock import steady_time
from pybatchd.common.platform.daemon_process import STOP_SIGNALS
from pybatchd.common.platform.detached import WAKE_SIGNAL, Process, describe_exit
from pybatchd.common.platform.scopes import JOBS_SCOPE
from pybatchd.common.platform.service_manager import Notifier, is_going_down
from pybatchd.common.pool.control.config_snapshot import read_snapshot, remove_snapshot
from pybatchd.common.pool.control.config_validation import daemons_to_run, report_hook
from pybatchd.common.pool.control.firewall import review_firewall
from pybatchd.common.pool.control.master_status import (
    MasterStatus,
    record_heartbeat,
    remove_master_status,
    write_master_status,
)
from pybatchd.common.pool.control.processes import MASTER, clear_leftovers, find, launch, supervised_names
from pybatchd.common.pool.control.stop_requests import StopMode, request_stop, requested_stop, restart_request
from pybatchd.common.pool.home import Home
from pybatchd.common.pool.security.central_record import is_replaced
from pybatchd.common.pool.security.membership import read_membership
from pybatchd.common.pool.worker_names import kind_of, owner_of
from pybatchd.common.protocol.frames import ProtocolError
from pybatchd.common.protocol.messages.fleet import DoTask, HostAnswered
from pybatchd.common.protocol.messages.session import Ping, Pong
from pybatchd.common.protocol.messages.workers import KillWorker, WorkersWanted
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.master import events
from pybatchd.daemons.master.backups import keep_backing_up
from pybatchd.daemons.master.core import Supervisor
from pybatchd.daemons.master.desktop import DesktopDuties
from pybatchd.daemons.master.handouts import watch_handouts
from pybatchd.daemons.master.reports import run_hook, trim_output, write_report
from pybatchd.daemons.master.workers import Workers, misplaced_owners
from pybatchd.daemons.runtime.accepted_config import accepted_config
from pybatchd.daemons.runtime.logs import start_logging
from pybatchd.daemons.runtime.loop import EventLoop
from pybatchd.daemons.runtime.net.host_tasks import run_task
from pybatchd.daemons.runtime.net.link import Link
from pybatchd.daemons.runtime.net.network import Network

_MOST_WAITING_HOOKS = 20
_DYING_TIME_S = 1.0
log = structlog.get_logger()


def supervise(
    home: Home, launched: dict[str, Process], outdated: list[str], service: Notifier | None
) -> None:
    """Run until the pool or the service is stopped. The `outdated` daemons have already been killed."""
    master = Master(home, service)
    if outdated:
        reason = "they belong to another version. Any jobs of theirs were killed, and will run again"
        log.warning("outdated_daemons_killed", daemons=outdated, reason=reason)
    trio.run(master.run, launched)
    if master.has_handed_over:
        log.info("stopped", jobs="left running")
        return
    clear_leftovers(home)
    remove_snapshot(home)
    remove_master_status(home)
    log.info("stopped")


class Master:
    """Feeds events to the `Supervisor`, and performs the effects that it returns."""

    _nursery: trio.Nursery
    _network: Network
    _desktop: DesktopDuties
    _config: Config
    _settings: events.Settings

    def __init__(self, home: Home, service: Notifier | None) -> None:
        self.has_handed_over = False
        self._home = home
        self._service = service
        self._is_announced = False
        self._is_replaced = False
        self._workers = Workers(home)
        self._log_file = start_logging(home.log_file(MASTER))
        self._loop: EventLoop[events.Event] = EventLoop()
        self._processes: dict[str, Process] = {}
        self._last_pids: dict[str, int] = {}
        self._links: dict[str, tuple[Link, list[Ping]]] = {}
        self._hooks_to_run, self._waiting_hooks = trio.open_memory_channel[list[str]](_MOST_WAITING_HOOKS)
        self._published: MasterStatus | None = None
        self._read_config()

    async def run(self, launched: dict[str, Process]) -> None:
        log.info("started", version=__version__)
        with trio.open_signal_receiver(WAKE_SIGNAL, *STOP_SIGNALS) as signals:
            async with trio.open_nursery() as self._nursery:
                host_name = self._config.text("FULL_HOSTNAME") or "localhost"
                self._network = Network(self._home, Role.MASTER, host_name, self._nursery)

                async def take_signals() -> None:
                    async for number in signals:
                        self._on_signal(number)

                self._nursery.start_soon(take_signals)
                self._nursery.start_soon(self._run_hooks)
                self._nursery.start_soon(watch_handouts, self._home)
                self._nursery.start_soon(keep_backing_up, self._home, lambda: self._config)
                self._desktop = DesktopDuties(self._home, self._nursery, self._loop.post)
                self._configure_desktop()
                await self._run_core(launched)
                self._nursery.cancel_scope.cancel()

    async def _run_core(self, launched: dict[str, Process]) -> None:
        core = Supervisor(self._orders(), steady_time(), replace_adopted=restart_request(self._home).exists())
        restart_request(self._home).unlink(missing_ok=True)
        for name in supervised_names(self._home):
            if name in launched:
                self._watch(name, launched[name])
                self._loop.post(events.Launched(name))
            elif self._adopt(name):
                self._loop.post(events.Adopted(name))
            elif owner_of(name):
                self._loop.post(events.Dormant(name))
        while not core.is_finished:
            beat_at = steady_time() + self._service.interval_s if self._service else math.inf
            arrived = await self._loop.take(min(core.wake_at, beat_at))
            if not arrived:
                # The orders are read again, in case a command died between writing them and sending its
                # signal.
                arrived.append(self._orders())
                for name in (MASTER, *self._processes):
                    trim_output(self._home, name)
            for effect in core.step([e for e in arrived if isinstance(e, events.Event)], steady_time()):
                self._perform(effect)
            if core.is_ready_for_sleep:
                self._desktop.allow_sleep()
            status = MasterStatus(os.getpid(), core.orders.settings.serial, core.orders.stop, core.states())
            self._publish_status(status)
            if self._service:
                self._notify(self._service, status)
        self.has_handed_over = core.is_handing_over

    def _notify(self, service: Notifier, status: MasterStatus) -> None:
        service.alive()
        if status.stop:
            service.still_stopping()
        elif not self._is_announced and (status.failing or not status.unsettled):
            self._is_announced = True
            service.ready()

    def _on_signal(self, number: int) -> None:
        if number == WAKE_SIGNAL:
            snapshot = read_snapshot(self._home)
            if snapshot and snapshot.serial != self._settings.serial:
                self._read_config()
                self._configure_desktop()
                log.info("reconfigured", daemons=self._settings.daemons)
            self._loop.post(self._orders())
        elif self._service and not is_going_down(self._home.is_system):
            self._loop.post(events.HandOver())
        else:
            with contextlib.suppress(OSError):
                request_stop(self._home, StopMode.GRACEFUL)
            self._loop.post(events.Orders(self._settings, StopMode.GRACEFUL))

    def _orders(self) -> events.Orders:
        # No command can reach a pool whose run folder has been deleted, so that pool stops.
        stop = requested_stop(self._home) if os.path.isdir(self._home.run_folder) else StopMode.FAST
        with contextlib.suppress(UserError):
            self._is_replaced = is_replaced(self._home, read_membership(self._home))
        return events.Orders(self._settings, stop, self._is_replaced)

    def _read_config(self) -> None:
        serial, config = accepted_config(self._home, Role.MASTER)
        self._config = config
        JOBS_SCOPE.set_niceness(config.integer("JOB_RENICE_INCREMENT"))
        self._log_file.configure(config)
        if problem := review_firewall(self._home):
            log.warning("firewall_unchanged", reason=problem)
        self._settings = events.Settings(
            serial,
            tuple(daemons_to_run(config)),
            not_responding_s=config.number("NOT_RESPONDING_TIMEOUT"),
            grace_s=config.number("SHUTDOWN_GRACEFUL_TIMEOUT"),
            backoff_ceiling_s=config.number("MASTER_BACKOFF_CEILING"),
            recovery_s=config.number("MASTER_RECOVER_FACTOR"),
            is_system_pool=self._home.is_system,
            worker_idle_s=config.number("WORKER_IDLE_TIMEOUT"),
            misplaced_owners=misplaced_owners(self._home, config),
        )

    def _configure_desktop(self) -> None:
        has_startd = Role.STARTD in self._settings.daemons
        self._desktop.configure(accepted_config(self._home, Role.STARTD)[1] if has_startd else None)

    def _publish_status(self, status: MasterStatus) -> None:
        if status.stop:
            with contextlib.suppress(OSError):
                record_heartbeat(self._home)
        if status != self._published:
            if status.stop and not (self._published and self._published.stop == status.stop):
                log.info("stopping", manner=StopMode(status.stop).name.lower())
            with contextlib.suppress(OSError):
                write_master_status(self._home, status)
                self._published = status

    def _perform(self, effect: events.Effect) -> None:
        process = self._processes.get(effect.daemon)
        match effect:
            case events.Launch():
                self._launch(effect.daemon)
            case events.Report():
                self._report(effect)
            case events.SendPing() if effect.daemon in self._links:
                link, unanswered = self._links[effect.daemon]
                unanswered.append(effect.ping)
                link.send(effect.ping)
            case events.DumpStack() if process:
                process.dump_stack()
            case events.Terminate() if process:
                process.terminate()
            case events.Kill():
                self._kill(effect.daemon)
            case events.Release():
                self._workers.release(owner_of(effect.daemon), self._nursery)

    def _kill(self, name: str) -> None:
        if process := self._processes.get(name):
            process.kill()
            if owner_of(name):
                self._nursery.start_soon(self._kill_if_frozen, name, process)

    async def _kill_if_frozen(self, name: str, process: Process) -> None:
        await trio.sleep(_DYING_TIME_S)
        if self._processes.get(name) is process:
            await self._workers.kill_with_jobs(name)

    def _adopt(self, name: str) -> bool:
        if process := find(self._home, name):
            self._watch(name, process, "daemon_adopted")
        return process is not None

    def _launch(self, name: str) -> None:
        try:
            if self._adopt(name):
                return
            if not owner_of(name):
                self._watch(name, launch(self._home, name))
            elif process := self._workers.launch(name, self._config):
                self._watch(name, process)
            else:
                self._loop.post(events.Postponed(name))
        except (OSError, UserError) as error:
            self._last_pids.pop(name, None)
            self._loop.post(events.Exited(name, f"could not be started: {error}"))

    def _watch(self, name: str, process: Process, event: str = "daemon_started") -> None:
        async def until_exit() -> None:
            with process:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._network.stay_linked, name, partial(self._listen_to, name))
                    await trio.lowlevel.wait_readable(process.fileno())
                    nursery.cancel_scope.cancel()
                del self._processes[name]
                cause = describe_exit(process.exit_status())
            if owner_of(name):
                await self._workers.clear_up_after(name)
            self._loop.post(events.Exited(name, cause))

        log.info(event, daemon=name, pid=process.pid)
        self._processes[name] = process
        self._last_pids[name] = process.pid
        self._nursery.start_soon(until_exit)

    async def _listen_to(self, name: str, link: Link) -> None:
        # A dead daemon's port may have passed to another daemon of the pool.
        if link.peer.role != kind_of(name):
            return
        unanswered: list[Ping] = []
        self._links[name] = link, unanswered
        self._loop.post(events.Linked(name))
        try:
            while True:
                match await link.receive():
                    case Pong(quiet, has_cache) if unanswered:
                        self._loop.post(events.Answered(name, unanswered.pop(0), quiet, has_cache))
                    case WorkersWanted(names):
                        self._loop.post(events.Wanted(name, self._workers.vet(name, names, self._config)))
                    case DoTask() as request if name in (Role.SCHEDD, Role.STARTD):
                        self._nursery.start_soon(self._do_task, link, request)
                    case KillWorker(worker) if owner_of(worker) and kind_of(worker) == "starter":
                        log.warning("starter_killed", daemon=worker)
                        self._kill(worker)
                    case other:
                        raise ProtocolError(f"the master does not take {type(other).__name__}")
        finally:
            del self._links[name]

    async def _do_task(self, link: Link, request: DoTask) -> None:
        link.send(HostAnswered(request.id, await run_task(request.task)))

    def _report(self, report: events.Report) -> None:
        name, most_kept = report.daemon, self._config.integer("MAX_DAEMON_REPORTS")
        try:
            path = write_report(self._home, name, self._last_pids.get(name), report.cause, most_kept)
        except OSError as error:
            log.warning("daemon_failed", daemon=name, cause=report.cause, report_lost=str(error))
            return
        log.warning("daemon_failed", daemon=name, cause=report.cause, report=str(path))
        if hook := report_hook(self._config):
            try:
                self._hooks_to_run.send_nowait([*hook, name, str(path)])
            except trio.WouldBlock:
                log.warning("hook_skipped", reason="too many reports are waiting for it")

    async def _run_hooks(self) -> None:
        async for command in self._waiting_hooks:
            await run_hook(self._home, command)
