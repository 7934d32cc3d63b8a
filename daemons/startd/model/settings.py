"""Reads the startd's configuration into the plain values that its core uses."""

from __future__ import annotations

import attrs

from pybatchd.common.classad import Attribute, Expr, unparse
from pybatchd.common.config import Config, values
from pybatchd.common.config.gpus import GpuDiscovery
from pybatchd.common.config.slots import (
    NO_GPUS_FOUND,
    SlotLayout,
    SlotPlan,
    advertised_attributes,
    read_layout,
)
from pybatchd.common.job.codes import Universe
from pybatchd.common.pool.control.desktop import mentions_idle_time
from pybatchd.daemons.startd.model.machine_attributes import describe_machine

# Each policy's name in the configuration, and in a slot's ad, where other policies can read it.
POLICIES = {
    "START": "Start",
    "IS_OWNER": "IsOwner",
    "RANK": "Rank",
    "MAXJOBRETIREMENTTIME": "MaxJobRetirementTime",
    "MACHINEMAXVACATETIME": "MachineMaxVacateTime",
    "SLOT_WEIGHT": "SlotWeight",
    "CPUBUSY": "CpuBusy",
    **{name: name for name in ("WANT_HOLD", "WANT_HOLD_REASON", "WANT_HOLD_SUBCODE")},
    **{
        name + variant: name + variant
        for name in ("WANT_SUSPEND", "SUSPEND", "CONTINUE", "PREEMPT", "WANT_VACATE", "KILL")
        for variant in ("", "_VANILLA")
    },
}


@attrs.frozen
class RestSettings:
    """The REST_* settings."""

    after_failures: int
    quick_failure_s: float
    below_free_disk_kib: int
    first_s: float
    longest_s: float


@attrs.frozen
class Settings:
    layout: SlotLayout
    # The attributes that describe the machine, such as OpSys and Arch.
    description: dict[str, Attribute]
    policies: dict[str, Attribute]
    # The attributes of STARTD_ATTRS, and the START of each slot that has its own, by slot number.
    slot_attributes: dict[int, dict[str, Attribute]]
    slot_starts: dict[int, Attribute]
    job_attributes: list[str]
    reserved_disk_kib: int
    polling_interval_s: float
    refresh_interval_s: float
    max_suspend_s: float
    suspends_for_desk: bool
    claim_worklife_s: float
    max_claim_idle_s: float
    rest: RestSettings


def read_settings(config: Config, found: GpuDiscovery = NO_GPUS_FOUND) -> Settings:
    layout = read_layout(config, found)
    policies = {attribute: _policy(config, name) for name, attribute in POLICIES.items()}
    starts = {slot.number: _own_start(config, slot) for slot in layout.slots}
    if (parallel := _policy(config, "START_PARALLEL_UNIVERSE")) is not True:
        policies["START_PARALLEL_UNIVERSE"], policies["Start"] = parallel, _also_parallel(policies["Start"])
        starts = {number: _also_parallel(start) for number, start in starts.items()}
    if longest_lease_s := config.number("MAX_JOB_LEASE_DURATION"):
        policies["MaxJobLeaseDuration"] = longest_lease_s
    return Settings(
        layout=layout,
        description=describe_machine(config),
        policies={name: policy for name, policy in policies.items() if policy is not None},
        slot_attributes={slot.number: advertised_attributes(config, slot) for slot in layout.slots},
        slot_starts={number: start for number, start in starts.items() if start is not None},
        job_attributes=config.words("STARTD_JOB_ATTRS"),
        reserved_disk_kib=config.integer("RESERVED_DISK") * 1024,
        polling_interval_s=config.number("POLLING_INTERVAL"),
        refresh_interval_s=config.number("UPDATE_INTERVAL"),
        suspends_for_desk=mentions_idle_time(config.text("SUSPEND") or ""),
        max_suspend_s=config.number("MAX_POLICY_SUSPEND_TIME"),
        claim_worklife_s=config.number("CLAIM_WORKLIFE"),
        max_claim_idle_s=config.number("MAX_CLAIM_IDLE_TIME"),
        rest=_rest_settings(config),
    )


def _rest_settings(config: Config) -> RestSettings:
    return RestSettings(
        after_failures=config.integer("REST_AFTER_FAILURES"),
        quick_failure_s=config.number("REST_QUICK_FAILURE_TIME"),
        below_free_disk_kib=config.integer("REST_BELOW_FREE_DISK") * 1024,
        first_s=config.number("REST_TIME"),
        longest_s=config.number("REST_MAX_TIME"),
    )


def _policy(config: Config, name: str) -> Attribute | None:
    """Return the policy's expression, or its default if it is set to nothing."""
    policy = config.expression(name)
    if policy is None and (shipped := config.sources.shipped.get(name)):
        return config.convert(name, config.table.expand(shipped.text), values.expression)
    return policy


def _also_parallel(start: Attribute | None) -> Attribute | None:
    """Return a START that also asks START_PARALLEL_UNIVERSE, so that setting START alone opts nobody in."""
    if start is None or start is False:
        return start
    clause = f"(TARGET.JobUniverse =!= {Universe.PARALLEL.value} || START_PARALLEL_UNIVERSE)"
    return Expr(f"({unparse(start)}) && {clause}")


def _own_start(config: Config, slot: SlotPlan) -> Attribute | None:
    start = config.expression(f"SLOT{slot.number}_START")
    return config.expression(f"SLOT_TYPE_{slot.type_number}_START") if start is None else start
