"""What every daemon's process does: it takes its lock, loads its configuration and answers the master."""

from __future__ import annotations

import gc
import sys
import time
from collections.abc import Awaitable, Callable

import structlog
import trio

from pybatchd import __version__
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import set_debug_sink
from pybatchd.common.config import Config
from pybatchd.common.platform.clock import steady_time
from pybatchd.common.platform.daemon_process import STOP_SIGNALS, prepare_daemon_process
from pybatchd.common.platform.locks import lock_for_life
from pybatchd.common.pool.home import Address, Home, daemon_home
from pybatchd.common.pool.worker_names import worker_name
from pybatchd.common.protocol.messages.fleet import HostAnswered
from pybatchd.common.protocol.messages.session import Ping, Pong, WindDown
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.accepted_config import accepted_config
from pybatchd.daemons.runtime.events import Now, WindDownChanged
from pybatchd.daemons.runtime.logs import DaemonLog, start_logging
from pybatchd.daemons.runtime.net.link import Link, Session
from pybatchd.daemons.runtime.net.network import Network
from pybatchd.daemons.runtime.worker_links import WorkerLinks

EXIT_ALREADY_RUNNING = 3
log = structlog.get_logger()


def now() -> Now:
    return Now(time.time(), steady_time())


class Daemon:
    """What `run_daemon` passes to a daemon's main function, which sets the hooks that it needs."""

    def __init__(self, role: Role, name: str, home: Home, log_file: DaemonLog, nursery: trio.Nursery) -> None:
        self.name = name
        self.home = home
        self.nursery = nursery
        self._role = role
        self._log_file = log_file
        self._config_serial, self.config = accepted_config(home, role)
        log_file.configure(self.config)
        self.host_name = self.config.text("FULL_HOSTNAME") or "localhost"
        self.network = Network(home, role, self.host_name, nursery)
        self.network.config = self.config
        self._workers = WorkerLinks(self.network, nursery)
        self._wind_down = WindDownChanged(WindDown.NO, 0.0)

        self.on_reconfig: Callable[[Config], None] = lambda config: None
        self.on_wind_down: Callable[[WindDownChanged], None] = lambda change: None
        # Whether stopping now would interrupt nothing.
        self.is_quiet: Callable[[], bool] = lambda: True
        self.has_cache: Callable[[], bool] = lambda: False

    def listen(self, session: Session) -> Address:
        """Start serving, which tells the master that the daemon is ready. `session` gets all other peers."""

        async def dispatch(link: Link) -> None:
            await (self._answer_master(link) if link.peer.role is Role.MASTER else session(link))

        return self.network.listen(self.name, dispatch)

    def stay_linked(self, target: str | Address, session: Session) -> None:
        self.nursery.start_soon(self.network.stay_linked, target, session)

    def keep_workers(self, names: frozenset[str], session: Session) -> None:
        """Ask the master to run these shadows and starters, and stay connected to exactly them."""
        self._workers.keep(names, session)

    def kill_worker(self, name: str) -> None:
        self._workers.kill(name)

    async def _answer_master(self, link: Link) -> None:
        self._workers.attach_master(link)
        tasks = self.network.tasks
        tasks.master = link
        try:
            while True:
                match await link.receive():
                    case Ping() as ping:
                        link.send(self._answer_ping(ping))
                    case HostAnswered() as answered:
                        tasks.answers.note(answered)
        finally:
            tasks.master = None if tasks.master is link else tasks.master

    def _answer_ping(self, ping: Ping) -> Pong:
        if ping.config_serial != self._config_serial:
            self._reconfigure()
        change = WindDownChanged(ping.wind_down, ping.grace_s)
        if change == self._wind_down:
            return Pong(self.is_quiet(), self.has_cache())
        self._wind_down = change
        self.on_wind_down(change)
        # The core has not yet seen the change, and may still start a job.
        return Pong(quiet=False)

    def _reconfigure(self) -> None:
        try:
            self._config_serial, config = accepted_config(self.home, self._role)
            self.on_reconfig(config)
        except UserError as error:
            log.warning("config_refused", reason=str(error))
            return
        self.config = self.network.config = config
        self._log_file.configure(config)
        log.info("reconfigured")


def run_daemon(role: Role, main: Callable[[Daemon], Awaitable[int | None]], name: str | None = None) -> int:
    """Run `main` until it returns or a stop signal cancels it, and return the process's exit status.

    A stop signal ends only this daemon. Its jobs go on running, and its successor finds them.
    """
    home = daemon_home()
    name = name or worker_name(role.value, home.owner, bool(home.owner))
    home.create()
    if not lock_for_life(home.lock_file(name)):
        print(f"A {name} is already running in {home.path}.", file=sys.stderr)
        return EXIT_ALREADY_RUNNING
    prepare_daemon_process()
    log_file = start_logging(home.log_file(name))
    set_debug_sink(lambda step: log.info("classad_debug", step=step))
    # Imported objects are never freed, so the garbage collector need not scan them again.
    gc.freeze()
    status = 0

    async def run_main() -> None:
        nonlocal status
        with trio.open_signal_receiver(*STOP_SIGNALS) as signals:
            async with trio.open_nursery() as nursery:

                async def stop_on_signal() -> None:
                    log.info("stopping", signal=await anext(signals))
                    nursery.cancel_scope.cancel()

                nursery.start_soon(stop_on_signal)
                log.info("started", version=__version__)
                status = await main(Daemon(role, name, home, log_file, nursery)) or 0
                nursery.cancel_scope.cancel()

    try:
        trio.run(run_main)
    except* UserError as group:
        log.error("cannot_run", reason=str(group.exceptions[0]))
        print(group.exceptions[0], file=sys.stderr)
        status = 1
    except* Exception:
        log.exception("crashed")
        raise
    return status
