"""The settings of the dashboard service."""

from __future__ import annotations

import ipaddress
import os
import re
from importlib.util import find_spec
from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.config import Config

ALL_ADDRESSES = "*"

_EXTRA_MODULES = ("hypercorn", "starlette", "prometheus_client")
_HOSTNAME = re.compile(r"[A-Za-z0-9_.:-]{1,253}")
_FILES = ("DASHBOARD_CERTIFICATE_FILE", "DASHBOARD_KEY_FILE", "DASHBOARD_METRICS_TOKEN_FILE")


class DashboardSettings(NamedTuple):
    address: str
    port: int
    hostname: str
    certificate_file: str
    key_file: str
    metrics_token_file: str

    @property
    def is_on_loopback(self) -> bool:
        return self.address != ALL_ADDRESSES and ipaddress.ip_address(self.address).is_loopback


def read_dashboard_settings(config: Config) -> DashboardSettings:
    """Raise UserError for a setting that cannot work."""

    def refuse(name: str, problem: str, remedy: str) -> UserError:
        return UserError(
            f"{name} = {(config.text(name) or '')[:200]} {problem}.", remedy, config.location(name)
        )

    address = config.text("DASHBOARD_ADDRESS") or "127.0.0.1"
    try:
        is_all = address == ALL_ADDRESSES or ipaddress.ip_address(address).is_unspecified
    except ValueError:
        raise refuse("DASHBOARD_ADDRESS", "is not an IP address", "Give one of this host's, or *.") from None
    hostname = (
        config.text("DASHBOARD_HOSTNAME") or (config.text("FULL_HOSTNAME") if is_all else address) or ""
    )
    if not _HOSTNAME.fullmatch(hostname):
        raise refuse("DASHBOARD_HOSTNAME", "is not a host's name", "Give the name that browsers will use.")
    files = [config.text(name) or "" for name in _FILES]
    for name, path in zip(_FILES, files, strict=True):
        if path and not os.path.isabs(path):
            raise refuse(name, "is relative", "Give the file's full path.")
        if path and name in _FILES[:2] and not os.path.isfile(path):
            raise refuse(name, "is not a file", "Give the path of a PEM file.")
    if files[1] and not files[0]:
        raise refuse(_FILES[1], "has no certificate", f"Set {_FILES[0]} too.")
    return DashboardSettings(address, config.integer("DASHBOARD_PORT"), hostname, *files)


def check_dashboard(config: Config, daemons: list[str]) -> None:
    if "collector" not in daemons:
        remedy = "Take it out of DAEMON_LIST here, and add it there."
        raise UserError(
            "the DASHBOARD runs only on the central host.", remedy, config.location("DAEMON_LIST")
        )
    require_web_extra()
    read_dashboard_settings(config)


def require_web_extra() -> None:
    if missing := [name for name in _EXTRA_MODULES if find_spec(name) is None]:
        raise UserError(
            f"the dashboard needs {', '.join(missing)}.",
            'Install the `web` extra: in pybatchd\'s source folder, run `pip install ".[web]"`.',
        )
