"""The dashboard as a daemon of the central host, which the master runs for all of the pool's users."""

from __future__ import annotations

import sys

import structlog
import trio

from pybatchd.common.base.errors import UserError
from pybatchd.common.config import Config
from pybatchd.common.pool.dashboard_settings import DashboardSettings, read_dashboard_settings
from pybatchd.common.pool.dashboard_site import publish_site
from pybatchd.common.pool.home import Home
from pybatchd.common.protocol.frames import ProtocolError
from pybatchd.common.protocol.messages.logins import DashboardSite
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.daemon import Daemon, run_daemon
from pybatchd.daemons.runtime.net.link import Link
from pybatchd.web.authorization import LoginAccess
from pybatchd.web.certificate import ServerCertificate
from pybatchd.web.server import listen, serve
from pybatchd.web.tokens import token_in

_CERTIFICATE_CHECK_S = 60.0
log = structlog.get_logger()


class _Site:
    """The port and the certificate that one version of the settings asks for. Creating it takes both."""

    def __init__(self, home: Home, settings: DashboardSettings) -> None:
        self.settings = settings
        self._home = home
        uses_tls = bool(settings.certificate_file) or not settings.is_on_loopback
        self._certificate = ServerCertificate(home, settings) if uses_tls else None
        self._access = LoginAccess(home, token_in(settings.metrics_token_file))
        self._listener = listen(settings.address, [settings.port], "DASHBOARD_PORT")
        self._scope = trio.CancelScope()
        host = f"[{settings.hostname}]" if ":" in settings.hostname else settings.hostname
        self._url = f"{'https' if uses_tls else 'http'}://{host}:{self._listener.getsockname()[1]}/"
        publish_site(home, self._describe())
        log.info("serving", url=self._url)

    async def serve(self) -> None:
        """Serve until closed."""
        with self._scope:
            # The site may have been closed before this task began.
            await trio.lowlevel.checkpoint()
            async with trio.open_nursery() as nursery:
                if self._certificate:
                    nursery.start_soon(self._keep_fresh, self._certificate)
                tls = self._certificate.context if self._certificate else None
                await serve(self._access, self._listener, tls)

    def close(self) -> None:
        self._scope.cancel()
        self._listener.close()

    async def _keep_fresh(self, certificate: ServerCertificate) -> None:
        published = self._describe()
        while True:
            await trio.sleep(_CERTIFICATE_CHECK_S)
            try:
                certificate.refresh()
                if (site := self._describe()) != published:
                    publish_site(self._home, site)
                    published = site
            except (UserError, OSError) as error:
                log.warning("certificate_unchanged", reason=str(error))

    def _describe(self) -> DashboardSite:
        if self._certificate:
            return DashboardSite(self._url, self._certificate.fingerprint, self._certificate.authority)
        return DashboardSite(self._url)


async def run(daemon: Daemon) -> None:
    site = _Site(daemon.home, read_dashboard_settings(daemon.config))

    def reconfigure(config: Config) -> None:
        nonlocal site
        if (settings := read_dashboard_settings(config)) == site.settings:
            return
        site.close()
        try:
            site = _Site(daemon.home, settings)
        except UserError as error:
            # The daemon ends without answering the master, which would take an answer for success.
            daemon.nursery.start_soon(_fail, error)
            raise ProtocolError("the new settings cannot be used") from error
        daemon.nursery.start_soon(site.serve)

    async def hang_up(_: Link) -> None:
        """Only the master has anything to say to this daemon."""

    daemon.on_reconfig = reconfigure
    daemon.nursery.start_soon(site.serve)
    daemon.listen(hang_up)
    await trio.sleep_forever()


async def _fail(error: UserError) -> None:
    raise error


if __name__ == "__main__":
    sys.exit(run_daemon(Role.DASHBOARD, run))
