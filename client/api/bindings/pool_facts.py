"""`Collector` and `param`: the pool's ads, and its settings."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from functools import cached_property
from typing import Any

from pybatchd.api.bindings.ads import ClassAd
from pybatchd.api.bindings.enums import AdType, DaemonType
from pybatchd.api.bindings.errors import Partial, translated
from pybatchd.api.bindings.schedd import HOME_ATTRIBUTE, Constraint, constraint_text
from pybatchd.common.config import Config, load_config
from pybatchd.common.pool.home import find_home
from pybatchd.common.pool.version import condor_platform, condor_version
from pybatchd.hosts.pool_ads import query_ads
from pybatchd.rpc.connect import connect
from pybatchd.terminal.target import home_named

_MY_TYPES = {AdType.Startd: "Machine", AdType.Slot: "Machine", AdType.Schedd: "Scheduler", AdType.Any: ""}
_LOCATION = ["MyType", "Name", "Machine", "MyAddress", "CondorVersion", "CondorPlatform"]


class Collector(Partial):
    _ad_type = ClassAd

    @translated
    def __init__(self, pool: str | Sequence[str] | None = None) -> None:
        """`pool` is as for the commands' -pool. Of a list of collectors, the first counts."""
        self._home = home_named(pool if isinstance(pool, str) else next(iter(pool or ()), ""))

    @translated
    def query(
        self,
        ad_type: AdType = AdType.Any,
        constraint: Constraint = None,
        projection: Sequence[str] | None = None,
    ) -> list[ClassAd]:
        kind = _MY_TYPES.get(ad_type, AdType(ad_type).name)
        ads = query_ads(self._home, kind, constraint_text(constraint), list(projection or ()))
        return list(map(self._ad_type._of, ads))

    @translated
    def locate(self, daemon_type: DaemonType, name: str | None = None) -> ClassAd | None:
        """Return the named daemon, or None. Without a name it is the one that the commands use."""
        if name is None and daemon_type != DaemonType.Startd:
            with connect(self._home, daemon_type.name.lower()) as daemon:
                return self._located(
                    {"Name": daemon.name, "Machine": daemon.name, "MyAddress": str(daemon.address)}
                )
        wanted = (name or str(Parameters()["FULL_HOSTNAME"])).lower()
        found = (
            ad for ad in self.locateAll(daemon_type) if wanted in (ad["Name"].lower(), ad["Machine"].lower())
        )
        return next(found, None)

    def locateAll(self, daemon_type: DaemonType) -> list[ClassAd]:
        if daemon_type == DaemonType.Collector:
            return [ad for ad in [self.locate(daemon_type)] if ad]
        return list(map(self._located, self.query(AdType[daemon_type.name], None, _LOCATION)))

    def _located(self, ad: Mapping[str, Any]) -> ClassAd:
        # Daemons of different versions do not talk, so one whose ad has no version has ours.
        defaults = {"CondorVersion": condor_version(), "CondorPlatform": condor_platform()}
        return self._ad_type({**defaults, **ad, HOME_ATTRIBUTE: str(self._home.path)})


class Parameters(MutableMapping[str, bool | int | float | str]):
    """The settings, which are read on first use. Numbers and booleans have their own types."""

    def __init__(self) -> None:
        # What the program has set. As in HTCondor, no daemon learns of it.
        self._own: dict[str, str] = {}

    @cached_property
    @translated
    def _config(self) -> Config:
        return load_config(find_home().path)

    def __getitem__(self, key: str) -> bool | int | float | str:
        if not (text := self._own.get(key.upper(), self._config.text(key))):
            raise KeyError(key)
        for number in (int, float) if text[-1].isdigit() and "_" not in text else ():
            with contextlib.suppress(ValueError):
                return number(text)
        return {"true": True, "false": False}.get(text.lower(), text)

    def __setitem__(self, key: str, value: object) -> None:
        self._own[key.upper()] = str(value)

    def __delitem__(self, key: str) -> None:
        self[key] = ""

    def __iter__(self) -> Iterator[str]:
        return (name for name in dict.fromkeys([*self._config.names(), *self._own]) if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)
