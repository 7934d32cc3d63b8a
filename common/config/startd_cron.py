"""The settings of startd cron, which runs probes: programs that print attributes for the slots' ads."""

from __future__ import annotations

import math

import attrs

from pybatchd.common.base.durations import DURATION_FORMS, parse_duration
from pybatchd.common.base.errors import UserError
from pybatchd.common.base.splitting import split_arguments, split_old_arguments
from pybatchd.common.classad import ClassAd
from pybatchd.common.config.config import Config
from pybatchd.common.job.environment import job_environment

SHORTEST_PAUSE_S = 0.05
_RESTART_PAUSE_S = 1.0


@attrs.frozen
class Probe:
    """One entry of STARTD_CRON_JOBLIST."""

    name: str
    command: list[str]
    environment: dict[str, str]
    cwd: str | None
    prefix: str
    # The period is infinite for a probe that runs only once.
    period_s: float
    # A continuous probe may print any number of ads, and its period counts from its exit.
    is_continuous: bool
    timeout_s: float
    reruns_on_reconfig: bool


def read_probes(config: Config) -> dict[str, Probe]:
    """Read all probes. One that cannot run is an error, since a policy that reads it would never fire."""
    return {name: _read_probe(config, name) for name in map(str.upper, config.words("STARTD_CRON_JOBLIST"))}


def _read_probe(config: Config, name: str) -> Probe:
    stem = f"STARTD_CRON_{name}_"

    def text(suffix: str) -> str:
        return config.text(stem + suffix) or ""

    if not text("EXECUTABLE"):
        problem = f"STARTD_CRON_JOBLIST lists {name}, but {stem}EXECUTABLE is not set."
        raise UserError(problem, "Set it, or correct the name.", config.location("STARTD_CRON_JOBLIST"))
    mode = text("MODE").lower() or "periodic"
    period = parse_duration(text("PERIOD"))
    if mode == "oneshot":
        period_s = math.inf
    elif mode == "waitforexit" and text("PERIOD") in ("", "0"):
        period_s = _RESTART_PAUSE_S
    elif period is not None:
        period_s = max(period, SHORTEST_PAUSE_S)
    else:
        where = config.location(stem + "PERIOD") or config.location(stem + "EXECUTABLE")
        raise UserError(f"{stem}PERIOD is not a length of time.", DURATION_FORMS, where)
    timeout_s = config.number("STARTD_CRON_TIMEOUT")
    if mode == "periodic" and config.boolean(stem + "KILL", False):
        timeout_s = min(timeout_s, period_s)
    arguments, variables = _unquoted(text("ARGS")), _unquoted(text("ENV"))
    words = split_old_arguments(text("ARGS")) if arguments is None else split_arguments(arguments)
    environment = {"Env": text("ENV")} if variables is None else {"Environment": variables}
    return Probe(
        name=name,
        command=[text("EXECUTABLE"), *words],
        environment=job_environment(ClassAd(environment)),
        cwd=text("CWD") or None,
        prefix=text("PREFIX"),
        period_s=period_s,
        is_continuous=mode == "waitforexit",
        timeout_s=timeout_s,
        reruns_on_reconfig=config.boolean(stem + "RECONFIG_RERUN", False),
    )


def _unquoted(text: str) -> str | None:
    """Strip the outer double quotes that mark the new syntax, or return None if there are none."""
    return text[1:-1].replace('""', '"') if len(text) > 1 and text[0] == text[-1] == '"' else None
