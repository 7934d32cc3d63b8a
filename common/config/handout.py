"""The handout: configuration that the central host sends to the other hosts.

It may set policy, but never which programs a host runs, which files it reads or which ports it opens.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from pybatchd.common import textfile
from pybatchd.common.base.errors import Location, Notice, UserError
from pybatchd.common.config import declarations
from pybatchd.common.config.build import build_config
from pybatchd.common.config.config import Config
from pybatchd.common.config.slot_shares import RESOURCE_PREFIX, standard_resource
from pybatchd.common.config.slots import check_slot_config
from pybatchd.common.config.sources import DETECTED, SUBSYSTEMS, ConfigSources
from pybatchd.common.macros import Trace

FOLDER = "handout.d"
MAX_HANDOUT_BYTES = 2**20

_PLACE = f"central host's {FOLDER}/"
# The files of config/defaults whose settings may be handed out.
_POLICY_FILES = ("startd", "starter", "schedd", "shadow", "dagman", "negotiator", "runtime", "retry")
_POOL_WIDE = ("UID_DOMAIN", "FILESYSTEM_DOMAIN", "DEAD_CONNECTION_TIMEOUT")
_NAMES_A_PROGRAM_OR_FILE = re.compile(
    r"CRON|HOOK|WRAPPER|EXECUTABLE|_PLUGINS$|ACCOUNTS?$|_DEVICES$|_FILE$|_DIRS?$"
)
_OWN_MACROS = ("CONFIG_ROOT", "BASE_DAEMON_LIST")
_LARGE_HOST = {"DETECTED_CPUS": 1024, "DETECTED_PHYSICAL_CPUS": 1024, "DETECTED_MEMORY": 2**24}
_KEEP_IT_LOCAL = "Put it in the host's own config.d."


def read_folder(home: Path) -> dict[str, str]:
    """Return the text of each file in the central host's handout.d, by file name."""
    paths = sorted(path for path in (home / FOLDER).glob("*.[cC][oO][nN][fF]") if path.name[0] not in ".#")
    files = {
        path.name: textfile.read_text(str(path), "config file", limit=MAX_HANDOUT_BYTES) for path in paths
    }
    if sum(map(len, files.values())) > MAX_HANDOUT_BYTES:
        problem = f"the files in {home / FOLDER} are over the limit of {MAX_HANDOUT_BYTES >> 20} MiB."
        raise UserError(problem, "Hand out less.")
    return files


def check_handout(home: Path, files: Mapping[str, str]) -> list[Notice]:
    """Check the files as a large host with no settings of its own would. Return warnings, or raise."""
    sources = ConfigSources(str(home), {}, "STARTD")
    for name, amount in _LARGE_HOST.items():
        sources.table.define_literal(name, str(amount), DETECTED)
    HandoutLayer(sources, files)
    config = build_config(sources)
    config.refuse_mistakes()
    # Assume that the custom resources which slot types name exist, since each host may declare them.
    for definition in list(sources.table.definitions()):
        if re.fullmatch(r"SLOT_TYPE_\d+", name := _unscoped(definition.name)):
            for word in re.findall(r"([A-Za-z_]\w*)\s*=", config.text(name) or ""):
                if not (standard_resource(word) or sources.table.get(RESOURCE_PREFIX + word)):
                    sources.table.define_literal(RESOURCE_PREFIX + word, "1024", DETECTED)
    return config.warnings + check_slot_config(Config(sources))


def parse_handout(data: bytes, path: str) -> dict[str, str]:
    try:
        files = json.loads(data)
    except (ValueError, RecursionError):
        files = None
    if not isinstance(files, dict) or not all(isinstance(text, str) for text in files.values()):
        raise UserError(f"{path} is damaged.", "Delete it. The central host sends it again.")
    return files


def digest_of(files: Mapping[str, str]) -> str:
    """Return a short hash of the files, or "" if there are none."""
    return hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()[:16] if files else ""


class HandoutLayer:
    """Reads a handout into `sources`, and refuses local settings through which it could name a program."""

    def __init__(self, sources: ConfigSources, files: Mapping[str, str]) -> None:
        self._sources = sources
        self._names: set[str] = set()
        self._is_reading = True
        sources.guard = self._guard
        for name in sorted(files):
            sources.read(files[name], _PLACE + name)
        self._is_reading = False
        for definition in sources.table.definitions():
            if definition.where.path.startswith(_PLACE):
                if not self._may_be_handed_out(definition.name):
                    raise UserError(
                        f"{definition.name} cannot be handed out.", _KEEP_IT_LOCAL, definition.where
                    )
                if re.search(r"\$ENV\(", definition.text, re.IGNORECASE):
                    raise UserError("$ENV() cannot be handed out.", _KEEP_IT_LOCAL, definition.where)
                self._names.add(_unscoped(definition.name))

    def check_own_settings(self) -> None:
        for definition in self._sources.table.definitions():
            if "$" in definition.text and not self._may_be_handed_out(definition.name):
                self._guard(definition.name, definition.text, definition.where)

    def _guard(self, subject: str, text: str, where: Location) -> None:
        if self._is_reading:
            if subject == "include":
                raise UserError("`include` cannot be handed out.", "Put the lines in the file itself.", where)
            return
        trace = Trace()
        self._sources.table.expand(text, where, trace=trace)
        if handed := self._names.intersection(map(_unscoped, trace.names)):
            problem = f"this {subject} depends on {min(handed)}, which the central host hands out."
            raise UserError(problem, "Only the host's own macros may name its programs and files.", where)

    def _may_be_handed_out(self, scoped_name: str) -> bool:
        name = _unscoped(scoped_name)
        if setting := declarations.find(name):
            file = os.path.basename(setting.where.path).removesuffix(".conf")
            is_policy = file in _POLICY_FILES and not _NAMES_A_PROGRAM_OR_FILE.search(setting.name)
            return is_policy or name in _POOL_WIDE
        shipped = self._sources.shipped.get(name)
        # A value can be scoped to a local name, too.
        last_part = name.rpartition(".")[2]
        if last_part != name and last_part and not self._may_be_handed_out(last_part):
            return False
        return name not in _OWN_MACROS and not (shipped and shipped.where == DETECTED)


def _unscoped(name: str) -> str:
    scope, _, rest = name.upper().partition(".")
    return rest if rest and scope in SUBSYSTEMS else name.upper()
