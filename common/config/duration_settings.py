"""Turns settings such as `2h` or `00:30:00` into seconds, so that whatever reads them sees a number."""

from __future__ import annotations

import contextlib

from pybatchd.common.base.durations import parse_duration
from pybatchd.common.base.errors import UserError
from pybatchd.common.config import declarations
from pybatchd.common.config.sources import ConfigSources

# These hold seconds too, but are declared as expressions or integers, or are the policy templates' macros.
_OTHER_DURATIONS = frozenset(
    """MAXJOBRETIREMENTTIME MACHINEMAXVACATETIME MAX_JOB_RUNTIME STARTIDLETIME CONTINUEIDLETIME MAXSUSPENDTIME
    MAXVACATETIME DEAD_CONNECTION_TIMEOUT CERTIFICATE_LIFETIME""".split()
)


def convert_durations(sources: ConfigSources) -> None:
    for name, text, where in list(sources.table.definitions()):
        plain = name.upper().rpartition(".")[2]
        setting = declarations.find(plain)
        if text.isdecimal() or not (plain in _OTHER_DURATIONS or (setting and setting.kind == "duration")):
            continue
        # A value that cannot be expanded is reported later, by `validation`.
        with contextlib.suppress(UserError):
            expanded = sources.table.expand(text, where).strip()
            if (
                not expanded.replace(".", "").isdecimal()
                and (seconds := parse_duration(expanded)) is not None
            ):
                sources.table.define_literal(name, f"{seconds:.15g}", where)
