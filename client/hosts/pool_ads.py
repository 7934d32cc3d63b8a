"""Reading the collector's ads."""

from __future__ import annotations

from collections.abc import Iterator

from pybatchd.common.classad import ClassAd, Expr, holds
from pybatchd.common.pool.home import Home
from pybatchd.common.protocol.messages.collector import QueryAds
from pybatchd.rpc.connect import connect
from pybatchd.terminal.cli import warn


def query_ads(home: Home, kind: str, constraint: str, projection: list[str]) -> Iterator[ClassAd]:
    """Yield the collector's matching ads. `kind` is a MyType, or empty for all."""
    with connect(home, "collector") as collector:
        for page in collector.pages(QueryAds(kind, constraint, projection)):
            yield from page.ads


def check_ad_constraint(home: Home, kind: str, constraint: str) -> None:
    """Refuse or warn of a constraint that reads what no ad has, or that cannot be evaluated."""
    from pybatchd.terminal.constraints import check_constraint

    def find(condition: str, names: list[str]) -> ClassAd | None:
        return next(query_ads(home, kind, condition, names), None)

    for notice in check_constraint(constraint, find, "slot" if kind == "Machine" else "ad"):
        warn(notice)


def check_among(ads: list[ClassAd], constraint: str) -> None:
    """Check a constraint as `check_ad_constraint` does, against ads that have been read already."""
    from pybatchd.terminal.constraints import check_constraint

    def find(condition: str, _names: list[str]) -> ClassAd | None:
        return next((ad for ad in ads if holds(Expr(condition or "true"), ad)), None)

    for notice in check_constraint(constraint, find, "ad"):
        warn(notice)
