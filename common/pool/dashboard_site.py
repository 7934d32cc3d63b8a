"""Where the dashboard service can be reached, as it tells the collector of its host."""

from __future__ import annotations

from pathlib import Path

from pybatchd.common.platform.json_files import read_json, write_json
from pybatchd.common.pool.home import Home
from pybatchd.common.protocol.messages.logins import DashboardSite
from pybatchd.common.protocol.messages.session import Refusal


def publish_site(home: Home, site: DashboardSite) -> None:
    write_json(_site_file(home), [site.url, site.fingerprint, site.authority])


def read_site(home: Home) -> DashboardSite | Refusal:
    if home.pid("dashboard") and (stored := read_json(_site_file(home))):
        return DashboardSite(*stored)
    return Refusal(
        "the pool runs no dashboard at present.",
        "Its administrator can add DASHBOARD to the central host's DAEMON_LIST. `pyweb` serves your own.",
    )


def _site_file(home: Home) -> Path:
    return home.lock_file("dashboard").with_suffix(".site")
