"""The settings for resting a machine."""

from __future__ import annotations

import attrs

from pybatchd.common.config import Config


@attrs.frozen
class RestSettings:
    after_failures: int
    quick_failure_s: float
    below_free_disk_kib: int
    first_s: float
    longest_s: float


def read_rest_settings(config: Config) -> RestSettings:
    return RestSettings(
        after_failures=config.integer("REST_AFTER_FAILURES"),
        quick_failure_s=config.number("REST_QUICK_FAILURE_TIME"),
        below_free_disk_kib=config.integer("REST_BELOW_FREE_DISK") * 1024,
        first_s=config.number("REST_TIME"),
        longest_s=config.number("REST_MAX_TIME"),
    )
