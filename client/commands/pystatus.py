"""pystatus: the slots, schedds and submitters of the pool."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from pybatchd.commands.views.status_tables import SLOTS, VIEWS, Cell, View, aligned, fold_slots, text_cell
from pybatchd.common.classad import ClassAd, Expr, Value, holds, quote
from pybatchd.common.errors import UserError
from pybatchd.common.home import Home
from pybatchd.common.wire.client import connect
from pybatchd.terminal.ad_output import OUTPUT_FLAGS, chosen_output
from pybatchd.terminal.cli import Arguments, Command, Flag
from pybatchd.terminal.display import show_date
from pybatchd.terminal.fields import Field, parse_argument, show_value
from pybatchd.terminal.target import POOL_FLAG, home_from

COMMAND = Command(
    name="pystatus",
    usage="[options] [NAME...]",
    summary="Show the pool's slots, or its other ads. A NAME is that of a slot, a machine or a daemon.",
    example="pystatus\npystatus -constraint 'Memory > 4096' -af Name State\npystatus -rejected",
    flags=[
        Flag("available", "only unclaimed slots with a CPU to offer"),
        Flag("constraint", "only ads for which this is true", "EXPR"),
        Flag("claimed", "only claimed slots, with their users", aliases=("run",)),
        Flag("compact", "one line for each partitionable slot, with its dynamic slots summed up"),
        Flag("gpus", "only slots with GPUs: how many are free, their memory and their model"),
        Flag("schedd", "show schedds"),
        Flag("submitters", "show submitters", aliases=("submittors",)),
        Flag("startd", "show slots, which is the default", aliases=("slots",)),
        Flag("state", "show for how long each slot has been in its state"),
        Flag("negotiator", "show the negotiator"),
        Flag("any", "show ads of every type"),
        Flag("subsystem", "show the ads with this MyType", "TYPE"),
        Flag("rejected", "show the ads, schedds and jobs that were set aside, and why"),
        Flag("total", "print only the totals"),
        Flag("sort", "sort by this; may be repeated", "EXPR"),
        Flag("limit", "show at most this many", "N"),
        Flag("wide", "cut no column, which is the default", takes_letters=True),
        *OUTPUT_FLAGS,
        POOL_FLAG,
    ],
)

_REJECTED = View(
    "",
    [
        text_cell("MyType", 10),
        text_cell("Name", 18, absent="(no name)"),
        Cell("Since", 11, lambda ad: show_date(ad.number("Since"))),
        text_cell("Reason", 0),
    ],
)
_FILTERS = {
    "available": 'State == "Unclaimed" && Cpus > 0',
    "claimed": 'State == "Claimed"',
    "gpus": "TotalSlotGPUs > 0",
}
_ORDER = ("OpSys", "Arch", "Machine", "Name")


def main(argv: Sequence[str] | None = None) -> int:
    return COMMAND.run(_show, argv)


def _show(arguments: Arguments) -> int:
    view, output = _chosen_view(arguments), chosen_output(arguments, of_jobs=False)
    sort_keys = [Field(text) for text in arguments.values("sort")]
    limit, constraint = arguments.integer("limit"), _constraint(arguments)
    projection = output.projection if output else []
    if view is _REJECTED:
        ads = [ad for ad in _rejections(home_from(arguments)) if holds(Expr(constraint or "true"), ad)]
    else:
        also = [*_ORDER, "ParentSlot", *(name for key in sort_keys for name in key.names)]
        ads = list(_query(home_from(arguments), view.type, constraint, projection and projection + also))
        ads.sort(key=lambda ad: [_sortable(ad.string(name)) for name in (_ORDER if view.type else ["Name"])])
    ads.sort(key=lambda ad: [_sortable(key.value(ad)) for key in sort_keys])
    if arguments.words and not ads and view is not _REJECTED and not arguments.has("constraint"):
        raise UserError(
            f"nothing is named {' or '.join(arguments.words)}.", "`pystatus -any` lists the names."
        )
    if output:
        tops = [ad for ad in ads if "ParentSlot" not in ad] if arguments.has("compact") else ads
        output.write(tops[:limit])
    elif ads := ads if arguments.has("compact") else ads[:limit]:
        rows = fold_slots(ads)[:limit] if arguments.has("compact") else ads
        table = [] if arguments.has("total") else aligned(view.cells, rows)
        for line in (*table, *view.totals(ads)):
            print(line.rstrip())
    return 0


def _chosen_view(arguments: Arguments) -> View:
    views = {name: view for name, view in {**VIEWS, "rejected": _REJECTED}.items() if arguments.has(name)}
    if kind := arguments.value("subsystem"):
        views["subsystem"] = VIEWS["any"]._replace(type=kind)
    for name in ("available", "startd"):
        if arguments.has(name) and not any(view.type == SLOTS.type for view in views.values()):
            views[name] = SLOTS
    if len(views) > 1:
        raise UserError(f"-{' and -'.join(views)} do not go together.", "Give one of them.")
    return next(iter(views.values()), SLOTS)


def _constraint(arguments: Arguments) -> str:
    terms = [parse_argument(text, "the constraint").text for text in arguments.values("constraint")]
    terms += [text for name, text in _FILTERS.items() if arguments.has(name)]
    if names := [quote(word) for word in arguments.words]:
        terms.append(" || ".join(f"Name == {name} || Machine == {name}" for name in names))
    return " && ".join(f"({term})" for term in terms)


def _query(home: Home, kind: str, constraint: str, projection: list[str]) -> Iterator[ClassAd]:
    with connect(home, "collector") as collector:
        ads = collector.listed("QueryAds", "ads", type=kind, constraint=constraint, projection=projection)
        yield from map(ClassAd, ads)


def _rejections(home: Home) -> Iterator[ClassAd]:
    with connect(home, "collector") as collector:
        for each in collector.ask("QueryRejections")["rejections"]:
            ad = {"MyType": each["type"], "Name": each["name"], "Reason": each["reason"]}
            yield ClassAd({name: text for name, text in ad.items() if text} | {"Since": int(each["since"])})


def _sortable(value: Value) -> tuple[bool, float, str]:
    """Numbers first, then text, in which slot1_2 comes before slot1_10."""
    if isinstance(value, int | float):
        return False, value, ""
    return True, 0, re.sub(r"\d+", lambda digits: digits[0].zfill(20), show_value(value).lower())
