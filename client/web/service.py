"""The dashboard as a daemon of the central host, which the master runs for all of the pool's users."""

from __future__ import annotations

import socket
import ssl
import sys
from collections.abc import Callable
from functools import cache

import structlog
import trio

from pybatchd.common.base.errors import UserError
from pybatchd.common.config import Config
from pybatchd.common.pool.dashboard_settings import DashboardSettings, read_dashboard_settings
from pybatchd.common.pool.dashboard_site import publish_site
from pybatchd.common.pool.home import Home
from pybatchd.common.protocol.messages.logins import DashboardSite
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.daemon import Daemon, run_daemon
from pybatchd.daemons.runtime.net.link import Link
from pybatchd.web.authorization import LoginAccess
from pybatchd.web.certificate import ServerCertificate
from pybatchd.web.server import listen, serve
from pybatchd.web.tokens import token_in

_CERTIFICATE_CHECK_S = 60.0
_PAUSE_AFTER_FAILURE_S = 0.1
log = structlog.get_logger()


async def run(daemon: Daemon) -> None:
    settings, scope = read_dashboard_settings(daemon.config), trio.CancelScope()

    def reconfigure(config: Config) -> None:
        nonlocal settings
        earlier, settings = settings, read_dashboard_settings(config)
        if settings != earlier:
            scope.cancel()

    async def hang_up(_: Link) -> None:
        """Only the master has anything to say to this daemon."""

    daemon.on_reconfig = reconfigure
    report_ready = cache(lambda: daemon.listen(hang_up))
    while True:
        with (scope := trio.CancelScope()):
            await _serve_site(daemon.home, settings, report_ready)


async def _serve_site(home: Home, settings: DashboardSettings, report_ready: Callable[[], object]) -> None:
    uses_tls = bool(settings.certificate_file) or not settings.is_on_loopback
    certificate = ServerCertificate(home, settings) if uses_tls else None
    access = LoginAccess(home, token_in(settings.metrics_token_file))
    with listen(settings.address, [settings.port], "DASHBOARD_PORT") as listener:
        host = f"[{settings.hostname}]" if ":" in settings.hostname else settings.hostname
        url = f"{'https' if uses_tls else 'http'}://{host}:{listener.getsockname()[1]}/"
        publish_site(home, site := _site(url, certificate))
        log.info("serving", url=url)
        report_ready()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_keep_serving, access, listener, certificate.context if certificate else None)
            while certificate:
                await trio.sleep(_CERTIFICATE_CHECK_S)
                try:
                    certificate.refresh()
                    if site != _site(url, certificate):
                        publish_site(home, site := _site(url, certificate))
                except (UserError, OSError) as error:
                    log.warning("certificate_unchanged", reason=str(error))


async def _keep_serving(access: LoginAccess, listener: socket.socket, tls: ssl.SSLContext | None) -> None:
    """Hypercorn ends if it fails on one connection. The listener stays open, so no caller is refused."""
    while True:
        try:
            await serve(access, listener, tls)
        except* Exception:
            log.exception("connection_failed")
        await trio.sleep(_PAUSE_AFTER_FAILURE_S)


def _site(url: str, certificate: ServerCertificate | None) -> DashboardSite:
    return (
        DashboardSite(url, certificate.fingerprint, certificate.authority)
        if certificate
        else DashboardSite(url)
    )


if __name__ == "__main__":
    sys.exit(run_daemon(Role.DASHBOARD, run))
