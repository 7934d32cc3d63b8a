"""pyadvertise: list an ad in the collector by hand, or take it out."""

from __future__ import annotations

import sys

from pybatchd.common import textfile
from pybatchd.common.base.errors import Location, Notice, UserError
from pybatchd.common.base.spelling import nearest
from pybatchd.common.classad import ClassAd
from pybatchd.common.classad.formats import parse_long
from pybatchd.common.protocol.messages.collector import Advertise, Invalidate
from pybatchd.rpc.connect import Connection, connect
from pybatchd.terminal.cli import Arguments, Command, Flag, warn
from pybatchd.terminal.display import printable
from pybatchd.terminal.target import POOL_FLAG, home_from

COMMAND = Command(
    name="pyadvertise",
    usage="[options] COMMAND [FILE]",
    summary="Send the ads in FILE, or on stdin, to the collector: `Name = value` lines, with a blank line "
    "between ads.\n"
    "COMMAND is UPDATE_<KIND>_AD or INVALIDATE_<KIND>_ADS, with a KIND such as STARTD, SCHEDD or SUBMITTOR,\n"
    "or UPDATE_AD_GENERIC or INVALIDATE_ADS_GENERIC. To invalidate, give a Name or Requirements.",
    example="pyadvertise UPDATE_SUBMITTOR_AD submitter.ad\n"
    """echo 'Name = "ann@lab"' | pyadvertise INVALIDATE_SUBMITTOR_ADS""",
    flags=[
        Flag("multiple", "send every ad of the file, which is the default"),
        Flag("tcp", "use TCP, which is the default"),
        POOL_FLAG,
    ],
)

_TYPES = {
    "STARTD": "Machine",
    "SCHEDD": "Scheduler",
    "SUBMITTOR": "Submitter",
    "SUBMITTER": "Submitter",
    "MASTER": "DaemonMaster",
    "COLLECTOR": "Collector",
    "NEGOTIATOR": "Negotiator",
    "LICENSE": "License",
    "STORAGE": "Storage",
    "GRID": "Grid",
    "ACCOUNTING": "Accounting",
}
# The MyType that each command is about. A generic one takes it from the ad.
_COMMANDS = {
    **{f"UPDATE_{kind}_AD": name for kind, name in _TYPES.items()},
    **{f"INVALIDATE_{kind}_ADS": name for kind, name in _TYPES.items()},
    "UPDATE_STARTD_AD_WITH_ACK": "Machine",
    "UPDATE_AD_GENERIC": "",
    "INVALIDATE_ADS_GENERIC": "",
}


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    if not 1 <= len(arguments.words) <= 2:
        raise UserError("give one command and at most one file.", "See `pyadvertise --help`.")
    command, path = [*arguments.words, "-"][:2]
    if command.upper() not in _COMMANDS:
        meant = nearest(command.upper(), _COMMANDS)
        remedy = f"Did you mean {meant}?" if meant else "`pyadvertise --help` lists the commands."
        raise UserError(f"there is no command {printable(command)}.", remedy)
    text = textfile.decode(sys.stdin.buffer.read()) if path == "-" else textfile.read_text(path, "ad file")
    where = Location("stdin" if path == "-" else path)
    ads = parse_long(text, where.path)
    if not ads:
        raise UserError("there is no ad here.", 'Write one as lines such as Name = "x".', where)
    send = _update if command.upper().startswith("UPDATE") else _invalidate
    with connect(home_from(arguments), "collector") as collector:
        return send(collector, _COMMANDS[command.upper()], ads, where)


def _update(collector: Connection, kind: str, ads: list[ClassAd], where: Location) -> int:
    for ad in ads:
        ad["MyType"] = kind or ad.get("MyType") or "Generic"
    rejections = collector.ask(Advertise(ads)).rejections
    for each in rejections:
        subject = f'the ad "{printable(each.name)}"' if each.name else "an ad"
        notice = Notice(f"{subject} was rejected: {each.reason}.", "Correct it, and send it again.", where)
        print(notice, file=sys.stderr)
    taken = len(ads) - len(rejections)
    if taken and kind == "Machine":
        warn(Notice("a slot that no startd serves is listed, but gets no jobs."))
    print(f"Sent {taken} of {len(ads)} ad{'s' * (len(ads) != 1)} to the collector.")
    return 1 if rejections else 0


def _invalidate(collector: Connection, kind: str, queries: list[ClassAd], where: Location) -> int:
    if not all("Name" in query or "Requirements" in query for query in queries):
        raise UserError(
            "a query ad picks no ad.", 'Give it a Name, or Requirements such as Name == "x".', where
        )
    answers = [collector.ask(Invalidate(kind or ad.string("TargetType"), ad)) for ad in queries]
    removed, kept = sum(each.removed for each in answers), sum(each.kept for each in answers)
    print(f"Removed {removed} ad{'s' * (removed != 1)} from the collector.")
    if not removed and not kept:
        raise UserError("no ad matches.", "`pystatus -any` lists the ads.")
    if kept:
        raise UserError(
            f"{kept} of the ads belong to a running daemon, and stay.", "Stop or drain it instead."
        )
    return 0
