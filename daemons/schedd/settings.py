"""The schedd's settings. They are read all at once, so that a reconfig never applies only in part."""

from __future__ import annotations

from enum import StrEnum

import attrs

from pybatchd.common.classad import Attribute, ClassAd
from pybatchd.common.config import Config
from pybatchd.common.job.codes import Universe


class Periodic(StrEnum):
    """The kinds of periodic policy, in the order in which they are tried."""

    VACATE = "Vacate"
    HOLD = "Hold"
    RELEASE = "Release"
    REMOVE = "Remove"


@attrs.frozen
class SystemPolicy:
    """One of the administrator's SYSTEM_PERIODIC_* rules."""

    name: str
    condition: Attribute
    reason: Attribute | None
    subcode: Attribute | None


@attrs.frozen
class SubmitRequirement:
    """One SUBMIT_REQUIREMENT_* rule. It is stored, so a field may be added only with a default."""

    name: str
    # It holds Condition and Reason, because a record can store an expression only inside an ad.
    expressions: ClassAd
    is_warning: bool

    @property
    def condition(self) -> Attribute:
        return self.expressions["Condition"]


@attrs.frozen
class Settings:
    uid_domain: str
    super_users: frozenset[str]
    # On a workstation, the only accounts that may submit.
    workstation_users: list[str]
    hides_arguments: bool
    enable_ssh_to_job: Attribute | None
    submit_requirements: list[SubmitRequirement]
    max_jobs_per_owner: int
    max_jobs_per_submission: int
    max_jobs_queued: int
    max_history_jobs: int
    default_lease_s: float
    stop_grace_s: float
    max_prefetched_jobs: int
    start_conditions: dict[Universe, Attribute | None]
    max_pending_log_bytes: int
    max_pending_log_age_s: float
    policy_interval_s: float
    max_releases: int
    max_full_disk_tries: int
    full_disk_delay_s: float
    elsewhere_wait_s: float
    quick_failure_s: float
    can_notify: bool
    email_domain: str
    max_notifications: int
    system_policies: dict[Periodic, list[SystemPolicy]]


def read_settings(config: Config) -> Settings:
    return Settings(
        uid_domain=config.text("UID_DOMAIN") or "localhost",
        super_users=frozenset(config.words("QUEUE_SUPER_USERS")),
        workstation_users=config.words("WORKSTATION_USERS"),
        hides_arguments=config.boolean("HIDE_JOB_ARGUMENTS"),
        enable_ssh_to_job=config.expression("SCHEDD_ENABLE_SSH_TO_JOB"),
        submit_requirements=_submit_requirements(config),
        max_jobs_per_owner=config.integer("MAX_JOBS_PER_OWNER"),
        max_jobs_per_submission=config.integer("MAX_JOBS_PER_SUBMISSION"),
        max_jobs_queued=config.integer("MAX_JOBS_SUBMITTED"),
        max_history_jobs=config.integer("MAX_HISTORY_JOBS"),
        default_lease_s=config.number("JOB_DEFAULT_LEASE_DURATION"),
        stop_grace_s=config.number("JOB_STOP_GRACE_TIME"),
        max_prefetched_jobs=config.integer("MAX_PREFETCHED_JOBS"),
        start_conditions={
            Universe.LOCAL: config.expression("START_LOCAL_UNIVERSE"),
            Universe.SCHEDULER: config.expression("START_SCHEDULER_UNIVERSE"),
        },
        max_pending_log_bytes=config.integer("MAX_PENDING_LOG_BYTES"),
        max_pending_log_age_s=config.number("MAX_PENDING_LOG_AGE"),
        policy_interval_s=config.number("PERIODIC_EXPR_INTERVAL"),
        max_releases=config.integer("SYSTEM_MAX_RELEASES"),
        max_full_disk_tries=config.integer("MAX_FULL_DISK_TRIES"),
        full_disk_delay_s=config.number("FULL_DISK_RETRY_DELAY"),
        elsewhere_wait_s=config.number("RETRY_ELSEWHERE_WAIT"),
        quick_failure_s=config.number("REST_QUICK_FAILURE_TIME"),
        can_notify=bool(config.text("MAIL") or config.text("NOTIFY_HOOK")),
        email_domain=config.text("EMAIL_DOMAIN") or "",
        max_notifications=config.integer("MAX_NOTIFICATIONS_PER_CLUSTER"),
        system_policies={
            Periodic.VACATE: _system_policies(config, "SYSTEM_PERIODIC_VACATE"),
            Periodic.HOLD: _system_policies(config, "SYSTEM_PERIODIC_HOLD"),
            Periodic.RELEASE: _system_policies(config, "SYSTEM_PERIODIC_RELEASE"),
            Periodic.REMOVE: _system_policies(config, "SYSTEM_PERIODIC_REMOVE"),
        },
    )


def _submit_requirements(config: Config) -> list[SubmitRequirement]:
    return [
        SubmitRequirement(
            rule.name,
            ClassAd({"Condition": rule.condition, "Reason": rule.reason or False}),
            config.boolean(f"{rule.name}_IS_WARNING", False),
        )
        for rule in _named_policies(config, "SUBMIT_REQUIREMENT", config.words("SUBMIT_REQUIREMENT_NAMES"))
    ]


def _system_policies(config: Config, unnamed: str) -> list[SystemPolicy]:
    return _named_policies(config, unnamed, [*config.words(f"{unnamed}_NAMES"), ""])


def _named_policies(config: Config, prefix: str, tags: list[str]) -> list[SystemPolicy]:
    names = [f"{prefix}_{tag}" if tag else prefix for tag in tags]
    return [
        SystemPolicy(name, test, config.expression(f"{name}_REASON"), config.expression(f"{name}_SUBCODE"))
        for name in names
        if (test := config.expression(name)) is not None
    ]
