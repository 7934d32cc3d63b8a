"""The negotiator's settings. They are read all at once, so a bad configuration changes none."""

from __future__ import annotations

import contextlib

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import Attribute, Expr
from pybatchd.common.config import Config
from pybatchd.common.config.name_lists import group_names
from pybatchd.daemons.negotiator.quotas import GroupSettings, QuotaTree

_NICE_PREFIX = "nice-user."
_SET_DEFAULT_PREFIX = "CONCURRENCY_LIMIT_DEFAULT_"


@attrs.frozen
class NegotiatorSettings:
    interval_s: float
    timeout_s: float
    pre_job_rank: Attribute
    post_job_rank: Attribute
    halflife_s: float
    default_factor: float
    nice_factor: float
    considers_preemption: bool
    preemption_requirements: Attribute
    preemption_rank: Attribute
    groups: QuotaTree
    # Concurrency limits, and the defaults of sets of them, by lower-case name.
    limits: dict[str, float]
    limits_of_sets: dict[str, float]
    default_limit: float

    @property
    def policies(self) -> list[Expr]:
        """The configured expressions that read slots and jobs."""
        policies = (self.pre_job_rank, self.post_job_rank, self.preemption_requirements, self.preemption_rank)
        return [policy for policy in policies if isinstance(policy, Expr)]

    def limit(self, name: str) -> float:
        of_set = self.limits_of_sets.get(name.rpartition(".")[0], self.default_limit)
        return self.limits.get(name, of_set)

    def factor_of(self, submitter: str) -> float:
        """Return the priority factor that applies unless `pyuserprio` has set one."""
        if submitter.lower().startswith(_NICE_PREFIX):
            return self.nice_factor
        factors = [group.factor for group in self.groups.path_of(submitter) if group.factor]
        return factors[-1] if factors else self.default_factor


def read_settings(config: Config) -> NegotiatorSettings:
    names = config.names()
    return NegotiatorSettings(
        interval_s=config.number("NEGOTIATOR_INTERVAL"),
        timeout_s=config.number("NEGOTIATOR_TIMEOUT"),
        pre_job_rank=config.expression("NEGOTIATOR_PRE_JOB_RANK") or 0,
        post_job_rank=config.expression("NEGOTIATOR_POST_JOB_RANK") or 0,
        halflife_s=config.number("PRIORITY_HALFLIFE"),
        default_factor=config.number("DEFAULT_PRIO_FACTOR"),
        nice_factor=config.number("NICE_USER_PRIO_FACTOR"),
        considers_preemption=config.boolean("NEGOTIATOR_CONSIDER_PREEMPTION"),
        preemption_requirements=config.expression("PREEMPTION_REQUIREMENTS") or False,
        preemption_rank=config.expression("PREEMPTION_RANK") or 0,
        groups=QuotaTree(
            [_read_group(config, name) for name in group_names(config).values()],
            config.boolean("NEGOTIATOR_ALLOW_QUOTA_OVERSUBSCRIPTION"),
        ),
        limits=_read_limits(config, {n.removesuffix("_LIMIT"): n for n in names if n.endswith("_LIMIT")}),
        limits_of_sets=_read_limits(
            config,
            {n.removeprefix(_SET_DEFAULT_PREFIX): n for n in names if n.startswith(_SET_DEFAULT_PREFIX)},
        ),
        default_limit=config.number("CONCURRENCY_LIMIT_DEFAULT"),
    )


def _read_limits(config: Config, settings: dict[str, str]) -> dict[str, float]:
    limits = {}
    for limit, setting in settings.items():
        # Real limits were checked at loading. One that fails here is empty, or is some other setting that
        # ends in _LIMIT.
        with contextlib.suppress(UserError):
            limits[limit.lower()] = config.number(setting)
    return limits


def _read_group(config: Config, name: str) -> GroupSettings:
    def optional(setting: str) -> float | None:
        return config.number(f"{setting}_{name}") if config.text(f"{setting}_{name}") else None

    return GroupSettings(
        name,
        static_quota=optional("GROUP_QUOTA"),
        fraction=optional("GROUP_QUOTA_DYNAMIC") or 0.0,
        accepts_surplus=config.boolean(
            f"GROUP_ACCEPT_SURPLUS_{name}", config.boolean("GROUP_ACCEPT_SURPLUS")
        ),
        factor=optional("GROUP_PRIO_FACTOR"),
    )
