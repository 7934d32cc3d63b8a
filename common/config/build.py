"""Turns the macros that have been read into a validated Config."""

from __future__ import annotations

import contextlib
from collections.abc import Collection

from pybatchd.common.base.durations import parse_duration
from pybatchd.common.base.errors import UserError
from pybatchd.common.config import declarations
from pybatchd.common.config.config import Config
from pybatchd.common.config.sources import ConfigSources

# These hold seconds too, but are declared as expressions or integers, or are the policy templates' macros.
_OTHER_DURATIONS = frozenset(
    """MAXJOBRETIREMENTTIME MACHINEMAXVACATETIME MAX_JOB_RUNTIME STARTIDLETIME CONTINUEIDLETIME MAXSUSPENDTIME
    MAXVACATETIME DEAD_CONNECTION_TIMEOUT CERTIFICATE_LIFETIME""".split()
)


def build_config(sources: ConfigSources, asked_for: Collection[str] = ()) -> Config:
    """Validate what has been read. Raises UserError if a value is bad for any daemon."""
    config = Config(sources)
    # The defaults alone need no check, which saves commands the imports.
    if not all(map(sources.is_shipped, sources.table.definitions())):
        from pybatchd.common.config.validation import validate_settings

        _convert_durations(sources)
        config.mistakes, warnings = validate_settings(config, {name.upper() for name in asked_for})
        config.warnings += config.mistakes + warnings
    config.warnings = list(dict.fromkeys(config.warnings))
    return config


def _convert_durations(sources: ConfigSources) -> None:
    """Turn values such as `2h` or `00:30:00` into seconds, so that whatever reads them sees a number."""
    for name, text, where in list(sources.table.definitions()):
        plain = name.upper().rpartition(".")[2]
        setting = declarations.find(plain)
        if text.isdecimal() or not (plain in _OTHER_DURATIONS or (setting and setting.kind == "duration")):
            continue
        # A value that cannot be expanded is reported later, by `validation`.
        with contextlib.suppress(UserError):
            expanded = sources.table.expand(text, where).strip()
            seconds = parse_duration(expanded)
            if seconds is not None and not expanded.replace(".", "").isdecimal():
                sources.table.define_literal(name, f"{seconds:.15g}", where)
