"""The settings for retries and notifications."""

from __future__ import annotations

import attrs

from pybatchd.common.config import Config


@attrs.frozen
class MendingSettings:
    elsewhere_wait_s: float
    quick_failure_s: float
    can_notify: bool
    email_domain: str
    max_notifications: int


def read_mending_settings(config: Config) -> MendingSettings:
    return MendingSettings(
        elsewhere_wait_s=config.number("RETRY_ELSEWHERE_WAIT"),
        quick_failure_s=config.number("REST_QUICK_FAILURE_TIME"),
        can_notify=bool(config.text("MAIL") or config.text("NOTIFY_HOOK")),
        email_domain=config.text("EMAIL_DOMAIN") or "",
        max_notifications=config.integer("MAX_NOTIFICATIONS_PER_CLUSTER"),
    )
