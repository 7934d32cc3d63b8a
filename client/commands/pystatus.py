"""pystatus: the slots, schedds and submitters of the pool."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pybatchd.commands.views.status_tables import SLOTS, VIEWS, Cell, View, aligned, fold_slots, text_cell
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ERROR, UNDEFINED, ClassAd, Expr, Value, holds, quote
from pybatchd.common.pool.home import Home
from pybatchd.common.protocol.messages.collector import QueryRejections
from pybatchd.hosts.pool_ads import check_ad_constraint, check_among, query_ads
from pybatchd.rpc.connect import connect
from pybatchd.terminal.cli import Arguments, Command, Flag
from pybatchd.terminal.display import show_date
from pybatchd.terminal.fields import Field, known_attributes, likely_meant, parse_argument, show_value
from pybatchd.terminal.output_flags import OUTPUT_FLAGS, OUTPUT_NAMES, chosen_output
from pybatchd.terminal.tables import line_width, refuse_width_beside
from pybatchd.terminal.target import POOL_FLAG, home_from

COMMAND = Command(
    name="pystatus",
    usage="[options] [NAME...]",
    summary="Show the pool's slots, or its other ads. A NAME is that of a slot, a machine or a daemon.",
    example="pystatus\npystatus -constraint 'Memory > 4096' -af Name State\npystatus -rejected",
    flags=[
        Flag("available", "only unclaimed slots with a CPU to offer", excludes=("claimed",)),
        Flag("constraint", "only ads for which this is true", "EXPR"),
        Flag("claimed", "only claimed slots, with their users", aliases=("run",)),
        Flag("compact", "one line for each partitionable slot, with its dynamic slots summed up"),
        Flag("gpus", "only slots with GPUs: how many are free, their memory and their model"),
        Flag("schedd", "show schedds"),
        Flag("submitters", "show submitters", aliases=("submittors",)),
        Flag("startd", "show slots, which is the default", aliases=("slots",)),
        Flag("state", "show for how long each slot has been in its state", excludes=OUTPUT_NAMES),
        Flag("negotiator", "show the negotiator"),
        Flag("any", "show ads of every type"),
        Flag("subsystem", "show the ads with this MyType", "TYPE"),
        Flag("rejected", "show the ads, schedds and jobs that the pool rejected, and why"),
        Flag(
            "total",
            "print only the totals",
            excludes=("negotiator", "any", "subsystem", "rejected", "sort", *OUTPUT_NAMES),
        ),
        Flag("sort", "sort by this; may be repeated", "EXPR"),
        Flag("limit", "show at most this many", "N"),
        Flag("wide", "cut no line, which is the default; -wide:N cuts at N", takes_letters=True),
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
# -subsystem also takes the name of the daemon whose ads are meant.
_TYPES = {"startd": "Machine", "schedd": "Scheduler", "submitter": "Submitter", "negotiator": "Negotiator"}
_ORDER = ("OpSys", "Arch", "Machine", "Name")


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    view, output = _chosen_view(arguments), chosen_output(arguments, of_jobs=False)
    refuse_width_beside(arguments, "total", *OUTPUT_NAMES)
    limit, cut_at = arguments.integer("limit"), line_width(arguments) if arguments.has("wide") else None
    ads = _sorted(arguments, view, _chosen_ads(arguments, view, output.projection if output else []))
    if output:
        tops = [ad for ad in ads if "ParentSlot" not in ad] if arguments.has("compact") else ads
        output.write(tops[:limit])
    elif ads := ads if arguments.has("compact") else ads[:limit]:
        rows = fold_slots(ads)[:limit] if arguments.has("compact") else ads
        table = [] if arguments.has("total") else aligned(view.cells, rows)
        for line in (*table, *view.totals(ads)):
            print(line[:cut_at].rstrip())
    return 0


def _chosen_ads(arguments: Arguments, view: View, projection: list[str]) -> list[ClassAd]:
    home, constraint = home_from(arguments), _constraint(arguments)
    sort_names = [name for text in arguments.values("sort") for name in Field(text).names]
    if view is _REJECTED:
        rejections = list(_rejections(home))
        for text in arguments.values("constraint"):
            check_among(rejections, text)
        return [ad for ad in rejections if holds(Expr(constraint or "true"), ad)]
    for text in arguments.values("constraint"):
        check_ad_constraint(home, view.type, text)
    projection = projection and [*projection, *_ORDER, "ParentSlot", *sort_names]
    ads = list(query_ads(home, view.type, constraint, projection))
    _check_names(arguments, home, view, ads)
    if arguments.has("compact") and constraint:
        # A line sums up a slot and its dynamic slots, so it needs all of them if any one matches.
        families = set(map(_family, ads))
        return [ad for ad in query_ads(home, view.type, "", projection) if _family(ad) in families]
    return ads


def _family(ad: ClassAd) -> str:
    """Return the name of the partitionable slot that the slot belongs to, or else its own name."""
    return ad.string("ParentSlot") or ad.string("Name")


def _check_names(arguments: Arguments, home: Home, view: View, ads: list[ClassAd]) -> None:
    """Refuse a name or type that no ad has. A name that a filter has left out is not a mistake."""
    shown = {ad.string(name).lower() for ad in ads for name in ("Name", "Machine")}
    for word in arguments.words:
        if word.lower() not in shown and not any(query_ads(home, view.type, _is_named(word), ["Name"])):
            raise UserError(f"nothing is named {word}.", "`pystatus -any` lists the names.")
    is_usual = view.type.lower() in ("", *map(str.lower, _TYPES.values()))
    if not (ads or is_usual or any(query_ads(home, view.type, "", ["Name"]))):
        raise UserError(f'no ad has the MyType "{view.type}".', "`pystatus -any` lists the types.")


def _sorted(arguments: Arguments, view: View, ads: list[ClassAd]) -> list[ClassAd]:
    keys = {text: Field(text) for text in arguments.values("sort")}
    for text, key in keys.items():
        if ads and all(key.value(ad) in (UNDEFINED, ERROR) for ad in ads):
            meant = likely_meant(text, "ad")
            if meant or text.lower() not in map(str.lower, known_attributes("ad")):
                remedy = f"Did you mean {meant}?" if meant else "`pystatus -long` shows the attributes."
                raise UserError(f"-sort {text[:80]} has no value in any ad.", remedy)
    if view is not _REJECTED:
        ads.sort(key=lambda ad: [_sortable(ad.string(name)) for name in (_ORDER if view.type else ["Name"])])
    return sorted(ads, key=lambda ad: [_sortable(key.value(ad)) for key in keys.values()])


def _chosen_view(arguments: Arguments) -> View:
    views = {name: view for name, view in {**VIEWS, "rejected": _REJECTED}.items() if arguments.has(name)}
    if kind := arguments.value("subsystem"):
        views["subsystem"] = VIEWS["any"]._replace(type=_TYPES.get(kind.lower(), kind))
    for name in ("available", "startd"):
        if arguments.has(name) and not any(view.type == SLOTS.type for view in views.values()):
            views[name] = SLOTS
    if len(views) > 1:
        raise UserError(f"-{' and -'.join(views)} do not go together.", "Give one of them.")
    return next(iter(views.values()), SLOTS)


def _constraint(arguments: Arguments) -> str:
    terms = [parse_argument(text, "the constraint").text for text in arguments.values("constraint")]
    terms += [text for name, text in _FILTERS.items() if arguments.has(name)]
    if arguments.words:
        terms.append(" || ".join(map(_is_named, arguments.words)))
    return " && ".join(f"({term})" for term in terms)


def _is_named(word: str) -> str:
    return f"Name == {quote(word)} || Machine == {quote(word)}"


def _rejections(home: Home) -> Iterator[ClassAd]:
    with connect(home, "collector") as collector:
        for each in collector.ask(QueryRejections()).rejections:
            ad = {"MyType": each.type, "Name": each.name, "Reason": each.reason}
            yield ClassAd({name: text for name, text in ad.items() if text} | {"Since": int(each.since)})


def _sortable(value: Value) -> tuple[bool, float, str]:
    """Return a sort key that puts numbers before text, and slot1_2 before slot1_10."""
    if isinstance(value, int | float):
        return False, value, ""
    return True, 0, re.sub(r"\d+", lambda digits: digits[0].zfill(20), show_value(value).lower())
