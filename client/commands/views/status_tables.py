"""The tables of pystatus, laid out as condor_status lays them out."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pybatchd.common.classad import ClassAd
from pybatchd.terminal.display import printable, show_date, show_duration
from pybatchd.terminal.fields import show_value

_UNKNOWN = "[?]"
_KEY_WIDTH = 14
# Each heading, and the State that it counts.
_STATES = {
    "Owner": "Owner",
    "Claimed": "Claimed",
    "Unclaimed": "Unclaimed",
    "Matched": "Matched",
    "Preempting": "Preempting",
    " Drain": "Drained",
    "Backfill": "Backfill",
    "BkIdle": "BackfillIdle",
}
_JOB_COUNTS = ("RunningJobs", "IdleJobs", "HeldJobs")
# HTCondor has no such column, so it is shown only while a job is suspended.
_SUSPENDED = "SuspendedJobs"


class Cell(NamedTuple):
    """A column. It grows to its longest value."""

    heading: str
    width: int
    text: Callable[[ClassAd], str]
    is_right_aligned: bool = False
    # If this names an attribute, the column is shown only when some ad has a true value for it.
    needs: str = ""


def aligned(cells: Sequence[Cell], ads: Sequence[ClassAd]) -> list[str]:
    """Return the heading, an empty line, and a line for each ad."""
    cells = [cell for cell in cells if not cell.needs or any(ad.get(cell.needs) for ad in ads)]
    rows = [[printable(cell.text(ad)) for cell in cells] for ad in ads]
    widths = [
        max(cell.width, len(cell.heading), *(len(row[i]) for row in rows)) for i, cell in enumerate(cells)
    ]
    heading = " ".join(cell.heading.ljust(width) for cell, width in zip(cells, widths, strict=True))
    lines = (
        " ".join(
            text.rjust(width) if cell.is_right_aligned else text.ljust(width)
            for text, cell, width in zip(row, cells, widths, strict=True)
        )
        for row in rows
    )
    return [heading, "", *lines]


def text_cell(heading: str, width: int, name: str = "", absent: str = _UNKNOWN) -> Cell:
    return Cell(heading, width, lambda ad: ad.string(name or heading, absent))


def _number(heading: str, width: int, name: str, digits: int = 0, unit: int = 1) -> Cell:
    def text(ad: ClassAd) -> str:
        return f"{ad.number(name) / unit:.{digits}f}" if name in ad else _UNKNOWN

    return Cell(heading, width, text, is_right_aligned=True)


def _time_since(heading: str, name: str) -> Cell:
    def text(ad: ClassAd) -> str:
        return show_duration(time.time() - ad.number(name)).strip() if name in ad else "[Unknown]"

    return Cell(heading.rjust(11), 11, text, is_right_aligned=True)


def _platform(ad: ClassAd) -> str:
    return f"{ad.string('Arch', '?')}/{ad.string('OpSys', '?')}"


def _rest(ad: ClassAd) -> str:
    reason = ad.string("RestReason")
    return reason and f"until {show_date(ad.number('RestUntil')).strip()}: {reason}"


def _gpus(ad: ClassAd) -> list[ClassAd]:
    listed = ad.evaluate("AvailableGPUs")
    return [each for each in listed if isinstance(each, ClassAd)] if isinstance(listed, list) else []


def _gpu_count(ad: ClassAd) -> str:
    """Return the number of GPUs, as free/total for a partitionable slot."""
    has, total = ad.integer("GPUs"), ad.integer("TotalSlotGPUs")
    return f"{has}/{total}" if total and ad.boolean("PartitionableSlot") else str(has)


def _gpu_property(heading: str, name: str) -> Cell:
    def text(ad: ClassAd) -> str:
        return (
            ", ".join(dict.fromkeys(show_value(gpu.evaluate(name)) for gpu in _gpus(ad) if name in gpu))
            or "-"
        )

    return Cell(heading, 0, text)


def _totals(headings: Sequence[str], rows: dict[str, list[int]], ads_total: list[int]) -> Iterator[str]:
    key_width = max([_KEY_WIDTH, *map(len, rows)])

    def line(key: str, counts: Sequence[object]) -> str:
        cells = (str(count).rjust(len(heading)) for count, heading in zip(counts, headings, strict=True))
        return " ".join([printable(key).rjust(key_width), *cells])

    yield from ("", line("", headings), "")
    yield from (line(key, rows[key]) for key in sorted(rows))
    yield from ("", line("Total", ads_total))


def _slot_totals(ads: Sequence[ClassAd]) -> Iterator[str]:
    by_platform: dict[str, Counter[str]] = {}
    for ad in ads:
        by_platform.setdefault(_platform(ad), Counter())[ad.string("State")] += 1

    def row(states: Counter[str]) -> list[int]:
        return [states.total(), *(states[state] for state in _STATES.values())]

    rows = {platform: row(states) for platform, states in by_platform.items()}
    return _totals(["Total", *_STATES], rows, row(sum(by_platform.values(), Counter())))


def _sums(ads: Sequence[ClassAd], names: Sequence[str]) -> list[int]:
    return [sum(ad.integer(name) for ad in ads) for name in names]


def _counts_shown(ads: Sequence[ClassAd], prefix: str) -> list[str]:
    has_suspended = any(ad.get(prefix + _SUSPENDED) for ad in ads)
    return [prefix + name for name in (*_JOB_COUNTS, *[_SUSPENDED] * has_suspended)]


def _schedd_totals(ads: Sequence[ClassAd]) -> Iterator[str]:
    names = _counts_shown(ads, "Total")
    headings = [name.rjust(width) for name, width in zip(names, (17, 18, 18, 19), strict=False)]
    return _totals(headings, {}, _sums(ads, names))


def _submitter_totals(ads: Sequence[ClassAd]) -> Iterator[str]:
    by_name: dict[str, list[ClassAd]] = {}
    for ad in ads:
        by_name.setdefault(ad.string("Name"), []).append(ad)
    names = _counts_shown(ads, "")
    rows = {name: _sums(same, names) for name, same in by_name.items()}
    return _totals([name.rjust(10) for name in names], rows, _sums(ads, names))


def fold_slots(ads: Sequence[ClassAd]) -> list[ClassAd]:
    """Return one ad for each static or partitionable slot, with its dynamic slots summed into it."""
    children: dict[str, list[ClassAd]] = {}
    for ad in ads:
        children.setdefault(ad.string("ParentSlot"), []).append(ad)
    return [_fold(ad, children.get(ad.string("Name"), [])) for ad in children.get("", [])]


def _fold(slot: ClassAd, children: list[ClassAd]) -> ClassAd:
    family = [slot, *children]
    is_free = slot.string("State") == "Unclaimed"
    in_use = [ad for ad in family if not (ad is slot and children and not slot.integer("Cpus"))]
    codes = {ad.string("State")[:1] + ad.string("Activity")[:1].lower() for ad in in_use}
    cpus, memory, gpus = _sums(family, ("Cpus", "Memory", "GPUs"))
    summary = {
        "NumDynamicSlots": len(children),
        "AllCpus": cpus,
        "AllMemory": memory,
        "AllGpus": gpus,
        "FreeCpus": slot.integer("Cpus") if is_free else 0,
        "FreeMemory": slot.integer("Memory") if is_free else 0,
        "CpuLoad": sum(ad.number("LoadAvg") for ad in family) / max(cpus, 1),
        "LargestSlot": max((ad.integer("Memory") for ad in children), default=0),
    }
    return ClassAd({**summary, "StateCode": codes.pop() if len(codes) == 1 else "**"}, parent=slot)


def _job_counts(prefix: str) -> list[Cell]:
    suspended = _number(_SUSPENDED, 10, prefix + _SUSPENDED)._replace(needs=prefix + _SUSPENDED)
    return [*(_number(name.rjust(10), 10, prefix + name) for name in _JOB_COUNTS), suspended]


class View(NamedTuple):
    """One of pystatus's tables."""

    # A MyType. Empty for all.
    type: str
    cells: list[Cell]
    totals: Callable[[Sequence[ClassAd]], Iterator[str]] = lambda ads: iter(())


_LOAD = _number("LoadAv", 6, "LoadAvg", digits=3)
_ACTIVITY_TIME = _time_since("ActvtyTime", "EnteredCurrentActivity")
_GPUS = Cell("GPUs", 4, _gpu_count, is_right_aligned=True, needs="TotalSlotGPUs")
_RESTING = Cell("Resting", 0, _rest, needs="RestReason")
_DESKTOP = Cell("Desktop", 0, lambda ad: ad.string("DesktopProblem"), needs="DesktopProblem")

SLOTS = View(
    "Machine",
    [
        text_cell("Name", 18),
        text_cell("OpSys", 10),
        text_cell("Arch", 6),
        text_cell("State", 9),
        text_cell("Activity", 8),
        _LOAD,
        _number("Mem", 4, "Memory"),
        _ACTIVITY_TIME,
        _GPUS,
        _RESTING,
        _DESKTOP,
    ],
    _slot_totals,
)
# The view that each flag picks.
VIEWS = {
    "claimed": SLOTS._replace(
        cells=[
            text_cell("Name", 17),
            text_cell("OpSys", 11),
            text_cell("Arch", 6),
            _LOAD,
            text_cell("RemoteUser", 20),
            text_cell("ClientMachine", 16, "RemoteScheddName"),
        ]
    ),
    "state": SLOTS._replace(
        cells=[
            text_cell("Name", 17),
            _number("Cpu", 3, "Cpus"),
            _number(" Mem", 5, "Memory"),
            _LOAD,
            Cell(" KbdIdle", 11, lambda ad: show_duration(ad.number("KeyboardIdle")).strip(), True),
            text_cell("State", 10),
            _time_since("StateTime", "EnteredCurrentState"),
            text_cell("Activ", 6, "Activity"),
            _ACTIVITY_TIME,
        ]
    ),
    "gpus": SLOTS._replace(
        cells=[
            text_cell("Name", 18),
            text_cell("State", 9),
            text_cell("User", 12, "RemoteUser", absent="-"),
            _GPUS,
            _gpu_property("MemoryMb", "GlobalMemoryMb"),
            _gpu_property("Capability", "Capability"),
            _gpu_property("Model", "DeviceName"),
            _gpu_property("Ids", "Id"),
        ]
    ),
    "compact": SLOTS._replace(
        cells=[
            text_cell("Machine", 12),
            Cell("Platform", 12, _platform),
            _number("Slots", 5, "NumDynamicSlots"),
            _number("Cpus", 4, "AllCpus"),
            _number("Gpus", 4, "AllGpus"),
            _number(" TotalGb", 8, "AllMemory", digits=2, unit=1024),
            _number("FreCpu", 6, "FreeCpus"),
            _number(" FreeGb", 7, "FreeMemory", digits=2, unit=1024),
            _number(" CpuLoad", 8, "CpuLoad", digits=2),
            text_cell("ST", 2, "StateCode"),
            _number("MaxSlotGb", 9, "LargestSlot", digits=2, unit=1024),
            _RESTING,
            _DESKTOP,
        ]
    ),
    "schedd": View(
        "Scheduler", [text_cell("Name", 15), text_cell("Machine", 12), *_job_counts("Total")], _schedd_totals
    ),
    "submitters": View(
        "Submitter", [text_cell("Name", 15), text_cell("Machine", 12), *_job_counts("")], _submitter_totals
    ),
    "negotiator": View("Negotiator", [text_cell("Name", 15), text_cell("MyAddress", 0)]),
    "any": View(
        "", [text_cell("MyType", 18), text_cell("TargetType", 18, absent="None"), text_cell("Name", 41)]
    ),
}
