"""How the configuration divides a machine into slots, and what it has them advertise."""

from __future__ import annotations

import os
import re
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.config import values
from pybatchd.common.config.config import Config
from pybatchd.common.config.gpus import GpuDiscovery, describe_gpu, discover_gpus, layout_needs_discovery
from pybatchd.common.config.slot_shares import AMBIGUOUS_COMMA, RESOURCE_PREFIX, Share, divide, parse_shares

if TYPE_CHECKING:
    from pybatchd.common.classad import Attribute

MAX_SLOTS = 4096
NO_GPUS_FOUND = GpuDiscovery()
_MOST_GPUS = 1024

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


class SlotPlan(NamedTuple):
    """One slot as the configuration describes it."""

    number: int
    type_number: int
    partitionable: bool
    # The amount of every resource except Disk, which is measured while the machine runs.
    amounts: dict[str, int]
    disk: Share
    # The members of each resource that is a list of names.
    assigned: dict[str, list[str]]


class SlotLayout(NamedTuple):
    """The machine's resources, and the slots that they are divided into."""

    totals: dict[str, int]
    slots: list[SlotPlan]
    warnings: list[Notice]
    # The text of each GPU's ad, by its id.
    gpus: dict[str, str]

    def disk_amounts(self, free_kib: int) -> list[int]:
        return divide(free_kib, [slot.disk for slot in self.slots])


class _SlotType(NamedTuple):
    """One slot type: how many slots it has, and their share of each resource."""

    number: int
    slots: int
    partitionable: bool
    shares: dict[str, Share]
    # The setting to blame if these slots do not fit.
    setting: str


def check_slot_config(config: Config) -> list[Notice]:
    """Return warnings about the slots. Raises UserError if a startd could not run with them."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    layout = read_layout(config, discover_gpus(visible) if layout_needs_discovery(config) else NO_GPUS_FOUND)
    for slot in layout.slots:
        advertised_attributes(config, slot)
    return layout.warnings


def read_layout(config: Config, found: GpuDiscovery = NO_GPUS_FOUND) -> SlotLayout:
    totals, members = _resources(config)
    if "GPUs" not in totals and (found.cards or found.is_pending):
        members["GPUs"] = found.offered()
        totals["GPUs"] = len(members["GPUs"])
    kinds = _slot_types(config, totals)
    slot_kinds = [kind for kind in kinds for _ in range(kind.slots)]
    _check_disk(config, slot_kinds)
    amounts = {name: _divide_resource(config, name, total, slot_kinds) for name, total in totals.items()}
    unassigned = {name: iter(ids) for name, ids in members.items()}
    slots = []
    for index, kind in enumerate(slot_kinds):
        own = {name: amounts[name][index] for name in totals}
        assigned = {name: [next(ids) for _ in range(own[name])] for name, ids in unassigned.items()}
        slots.append(SlotPlan(index + 1, kind.number, kind.partitionable, own, kind.shares["Disk"], assigned))
    warnings = [
        Notice(
            f"The swap share in {kind.setting} has no effect.", "Remove it.", config.location(kind.setting)
        )
        for kind in kinds
        if "Swap" in kind.shares
    ]
    gpus = {name: describe_gpu(config, found, name) for name in members.get("GPUs", ())}
    return SlotLayout(totals, slots, warnings, gpus)


def advertised_attributes(config: Config, slot: SlotPlan) -> dict[str, Attribute]:
    """Return the attributes that STARTD_ATTRS lists. SLOT<n>_X wins over SLOT_TYPE_<n>_X, and that over X."""
    prefixes = ["", f"SLOT_TYPE_{slot.type_number}_", f"SLOT{slot.number}_"]
    attributes = {}
    for listing in (prefix + "STARTD_ATTRS" for prefix in prefixes):
        for name in config.words(listing):
            if not _NAME.fullmatch(name):
                problem = f'{listing} lists "{name}", which is not the name of an attribute.'
                raise UserError(
                    problem, "List names, and set each on its own line.", config.location(listing)
                )
            for prefix in prefixes:
                if (value := config.expression(prefix + name)) is not None:
                    attributes[name] = value
    return attributes


def _resources(config: Config) -> tuple[dict[str, int], dict[str, list[str]]]:
    totals = {
        "Cpus": config.integer("NUM_CPUS") or config.integer("DETECTED_CPUS"),
        "Memory": (config.integer("MEMORY") or config.integer("DETECTED_MEMORY"))
        - config.integer("RESERVED_MEMORY"),
    }
    if totals["Memory"] < 1:
        problem = "RESERVED_MEMORY leaves no memory for jobs."
        raise UserError(problem, "Reserve less than MEMORY.", config.location("RESERVED_MEMORY"))
    members = {}
    for setting in config.names():
        if name := _custom_resource_name(config, setting):
            # `0,1` is the usual way to list two GPUs.
            parse = _count_or_members if name == "GPUs" else _unambiguous_count_or_members
            amount = config.convert(setting, config.text(setting) or "0", parse)
            if name == "GPUs" and isinstance(amount, int):
                amount = _numbered_gpus(config, setting, amount)
            if isinstance(amount, list):
                members[name] = amount
            totals[name] = len(amount) if isinstance(amount, list) else amount
    return totals, members


def _custom_resource_name(config: Config, setting: str) -> str | None:
    definition = config.table.get(setting)
    if definition is None or not setting.startswith(RESOURCE_PREFIX) or not config.text(setting):
        return None
    name = definition.name[len(RESOURCE_PREFIX) - len(setting) :]
    if name.upper() == "NAMES" or name.upper().startswith("INVENTORY_"):
        return None
    if not _NAME.fullmatch(name) or name.lower() in ("cpus", "memory", "disk", "swap", "name", "state"):
        remedy = "Pick another name. NUM_CPUS and MEMORY size the standard resources."
        raise UserError(f'"{name}" cannot name a custom resource.', remedy, definition.where)
    return "GPUs" if name.lower() == "gpus" else name


def _numbered_gpus(config: Config, setting: str, count: int) -> list[str]:
    """Name that many GPUs, since a job can be confined only to devices that have names."""
    if count > _MOST_GPUS:
        problem = f"The GPUs number more than the limit of {_MOST_GPUS:,}."
        raise UserError(problem, "Write how many the machine has.", config.location(setting))
    return [f"CUDA{index}" for index in range(count)]


def _unambiguous_count_or_members(text: str) -> int | list[str]:
    if re.fullmatch(r"[1-9]\d*(,\d+|(,\d{3})+)", text):
        raise values.BadValue("may be one number or a list", AMBIGUOUS_COMMA)
    return _count_or_members(text)


def _count_or_members(text: str) -> int | list[str]:
    try:
        is_count = "," not in text and values.number(text) is not None
    except values.BadValue:
        is_count = False
    if not is_count:
        members = [word.strip('"') for word in values.words(text)]
        if len(set(members)) < len(members):
            raise values.BadValue("names a member twice", "List each once.")
        return members
    if values.integer(text) < 0:
        raise values.BadValue("is negative", "Write a count, or a list of names.")
    return values.integer(text)


def _slot_types(config: Config, totals: dict[str, int]) -> list[_SlotType]:
    found = (re.fullmatch(r"NUM_SLOTS_TYPE_(\d{1,9})", name) for name in config.names())
    numbers = sorted({int(match[1]) for match in found if match})
    kinds = [kind for number in numbers if (kind := _read_slot_type(config, number, totals)).slots]
    if not kinds:
        count = config.integer("NUM_SLOTS")
        shares: dict[str, Share] = dict.fromkeys([*totals, "Disk"])
        kinds = [_SlotType(0, count or 1, not count, shares, "NUM_SLOTS")]
    if sum(kind.slots for kind in kinds) > MAX_SLOTS:
        problem = f"The slots number more than the limit of {MAX_SLOTS:,}."
        raise UserError(problem, "Use a partitionable slot.", config.location(kinds[-1].setting))
    return kinds


def _read_slot_type(config: Config, number: int, totals: dict[str, int]) -> _SlotType:
    setting, counter = f"SLOT_TYPE_{number}", f"NUM_SLOTS_TYPE_{number}"
    text = config.text(setting) or ""
    shares = config.convert(setting, text, lambda text: parse_shares(text, [*totals, "Disk"]))
    partitionable = config.boolean(f"{setting}_PARTITIONABLE", False)
    return _SlotType(number, config.integer(counter, 0), partitionable, shares, setting if text else counter)


def _divide_resource(config: Config, name: str, total: int, slot_kinds: list[_SlotType]) -> list[int]:
    least = 1 if name in ("Cpus", "Memory") else 0
    amounts = divide(total, [kind.shares[name] for kind in slot_kinds], least)
    left = total
    for kind, amount in zip(slot_kinds, amounts, strict=True):
        left -= amount
        if amount < least:
            problem = f"{kind.setting} gives a slot no {name}."
            raise UserError(problem, "Give it 1 or more.", config.location(kind.setting))
        if left < 0:
            source = {"Cpus": "NUM_CPUS", "Memory": "MEMORY"}.get(name, RESOURCE_PREFIX + name)
            raise UserError(
                f"With {kind.setting}, the slots need {sum(amounts)} {name}, and the machine has {total}.",
                f"Make fewer or smaller slots, or raise {source}.",
                config.location(kind.setting),
            )
    return amounts


def _check_disk(config: Config, slot_kinds: list[_SlotType]) -> None:
    """Check the fractions of the disk. Amounts are exempt, or a full disk would invalidate the config."""
    taken = Fraction()
    for kind in slot_kinds:
        if isinstance(share := kind.shares["Disk"], Fraction) and (taken := taken + share) > 1:
            problem = f"With {kind.setting}, the slots need more than all of the Disk."
            raise UserError(problem, "Make fewer or smaller slots.", config.location(kind.setting))
