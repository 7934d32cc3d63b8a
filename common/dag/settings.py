"""The DAGMAN_ settings of one run."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pybatchd.common.base.errors import Notice
from pybatchd.common.config import Config, declarations, load_config
from pybatchd.common.config.sources import VARIABLE_PREFIXES


class DagSettings(NamedTuple):
    """The settings of one run. A limit of 0 means no limit. The fields are stored in dag.json."""

    max_jobs: int = 0
    max_idle: int = 0
    max_pre: int = 0
    max_post: int = 0
    max_hold: int = 0
    always_run_post: bool = False
    priority: int = 0
    append_vars: bool = False
    depth_first: bool = False
    retry_first: bool = False
    auto_rescue: bool = True
    max_rescue_number: int = 100
    reset_retries: bool = True
    getenv: str = ""
    suppress_notification: bool = False
    max_job_holds: int = 0
    keep_succeeded_jobs: bool = False
    suppress_job_logs: bool = False


def read_settings(
    pool: Config, config_file: str | None, environment: Mapping[str, str], overrides: Mapping[str, str]
) -> tuple[DagSettings, list[Notice]]:
    """Return the settings and warnings.

    Each source overrides the earlier ones: the pool, `_CONDOR_` variables, the DAG's config file, and the
    command line's `overrides`.
    """
    home = pool.text("LOCAL_DIR") or "."
    variables = {name: text for name, text in environment.items() if not _is_setting(name)}
    given = {f"_PYBATCHD_{name}": text for name, text in overrides.items()}
    layers = [
        load_config(home, "DAGMAN", root_file=path or os.devnull, environment=its_variables)
        for path, its_variables in ((None, given), (config_file, variables), (None, environment))
    ]
    own = layers[1]
    own.refuse_mistakes()

    def source(name: str) -> Config:
        return next((layer for layer in layers if not layer.is_default(name)), pool)

    def integer(name: str) -> int:
        return source(name).integer(name)

    def boolean(name: str) -> bool:
        return source(name).boolean(name)

    settings = DagSettings(
        max_jobs=integer("DAGMAN_MAX_JOBS_SUBMITTED"),
        max_idle=integer("DAGMAN_MAX_JOBS_IDLE"),
        max_pre=integer("DAGMAN_MAX_PRE_SCRIPTS"),
        max_post=integer("DAGMAN_MAX_POST_SCRIPTS"),
        max_hold=integer("DAGMAN_MAX_HOLD_SCRIPTS"),
        always_run_post=boolean("DAGMAN_ALWAYS_RUN_POST"),
        priority=integer("DAGMAN_DEFAULT_PRIORITY"),
        append_vars=boolean("DAGMAN_DEFAULT_APPEND_VARS"),
        depth_first=boolean("DAGMAN_SUBMIT_DEPTH_FIRST"),
        retry_first=boolean("DAGMAN_RETRY_NODE_FIRST"),
        auto_rescue=boolean("DAGMAN_AUTO_RESCUE"),
        max_rescue_number=integer("DAGMAN_MAX_RESCUE_NUM"),
        reset_retries=boolean("DAGMAN_RESET_RETRIES_UPON_RESCUE"),
        suppress_notification=boolean("DAGMAN_SUPPRESS_NOTIFICATION"),
        max_job_holds=integer("DAGMAN_MAX_JOB_HOLDS"),
        keep_succeeded_jobs=boolean("DAGMAN_KEEP_SUCCEEDED_JOBS"),
        suppress_job_logs=boolean("DAGMAN_SUPPRESS_JOB_LOGS"),
        getenv=",".join(
            w for each in (pool, *layers) for w in each.words("DAGMAN_MANAGER_JOB_APPEND_GETENV")
        ),
    )
    return settings, [*own.warnings, *layers[2].warnings, *_settings_of_the_pool(own)]


def _is_setting(variable: str) -> bool:
    return variable.upper().startswith(VARIABLE_PREFIXES)


def _settings_of_the_pool(config: Config) -> Iterator[Notice]:
    for name in config.names():
        is_for_dags = name.startswith(("DAGMAN_", "LOCAL_CONFIG_", "REQUIRE_LOCAL_"))
        if not (is_for_dags or config.is_default(name)) and declarations.find(name):
            problem = f"{name} has no effect in a DAG's config file."
            yield Notice(problem, "Put it in the pool's config.d.", config.location(name))
