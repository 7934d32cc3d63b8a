"""Where settings come from, and in what order."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping

from pybatchd.common.base.errors import Location, Notice, UserError
from pybatchd.common.base.paths import SYSTEM_POOL_FILE
from pybatchd.common.config import values
from pybatchd.common.config.declarations import default_files
from pybatchd.common.config.templates import ShippedTemplates
from pybatchd.common.macros import HTCONDOR_VERSION, Definition, MacroTable, Reader
from pybatchd.common.platform import host
from pybatchd.common.platform.account import account_name, is_superuser
from pybatchd.common.platform.ownership import changeable_by_others

DETECTED = Location("<Detected>")
ENVIRONMENT = Location("<Environment>")
DAEMONS = ("MASTER", "COLLECTOR", "NEGOTIATOR", "SCHEDD", "STARTD", "DASHBOARD")
SUBSYSTEMS = (*DAEMONS, "SHADOW", "STARTER", "DAGMAN", "SUBMIT", "TOOL")

VARIABLE_PREFIXES = ("_CONDOR_", "_PYBATCHD_")
# Variables that describe a running job, or pass between daemons, and are not settings.
_NOT_SETTINGS = (
    *("ANCESTOR_", "CHIRP_CONFIG", "CREDS", "INHERIT", "JOB_AD", "JOB_IWD", "JOB_PIDS", "MACHINE_AD"),
    *("PRIVATE_INHERIT", "SCRATCH_DIR", "SLOT_NAME", "WRAPPER_ERROR_FILE", "ASSIGNED"),
)
_BACKUP_SUFFIXES = ("~", ".bak", ".orig", ".swp", ".rpmsave", ".rpmnew", ".dpkg-old", ".dpkg-dist")


class ConfigSources(Reader):
    """The macros of a configuration. It starts with the defaults, and each `read_` method adds a layer."""

    def __init__(
        self,
        home: str,
        environment: Mapping[str, str],
        subsystem: str | None = None,
        local_name: str | None = None,
    ) -> None:
        self.scopes = [scope.upper() for scope in (local_name, subsystem or "TOOL") if scope]
        self._is_root_of_system_pool = is_superuser() and os.path.exists(os.path.join(home, SYSTEM_POOL_FILE))
        # This is called for each text that picks a file, a program or a name. It may refuse one by raising
        # UserError.
        self.guard: Callable[[str, str, Location], None] = lambda subject, text, where: None
        self.templates = ShippedTemplates(self._warn)
        table = MacroTable(environment, scopes=[*SUBSYSTEMS, *self.scopes]).copy(self.scopes)
        super().__init__(table, templates=self.templates)
        for name, text in _detected(home, self.scopes).items():
            table.define_literal(name, text, DETECTED)
        for path, text in default_files().items():
            self.read(text, path)
        self.shipped = table.copy()

    def is_shipped(self, definition: Definition) -> bool:
        return definition.where == DETECTED or definition.where.path in default_files()

    def read_file(self, path: str, what: str, where: Location | None = None) -> None:
        if where and not os.path.isabs(path):
            self._warn(
                Notice(
                    f'"{path}" is relative to the working folder, which differs from process to process.',
                    "Give the full path. $(CONFIG_ROOT) is the folder of the first config files.",
                    where,
                )
            )
        if self._is_root_of_system_pool and (part := changeable_by_others(path)):
            problem = f'"{part}" can be changed by others than root, so root does not read "{path}".'
            raise UserError(problem, "Give it to root, and let nobody else write to it.", where)
        super().read_file(path, what, where)

    def read_pool_folder(self, folder: str) -> None:
        """Read `folder`/*.conf in name order."""
        self.table.define_literal("CONFIG_ROOT", folder, DETECTED)
        names = [name for name in _names_in(folder, None) if not name.startswith((".", "#"))]
        for name in names:
            if name.lower().endswith(".conf"):
                self.read_file(os.path.join(folder, name), "config file")
        self._read_local_sources()
        others = [
            os.path.join(folder, name) for name in names if not name.endswith((".conf", *_BACKUP_SUFFIXES))
        ]
        read = {os.path.realpath(path) for path in self.files} if others else set()
        for path in others:
            if os.path.isfile(path) and os.path.realpath(path) not in read:
                problem = "This file is not read, because its name does not end in .conf."
                self._warn(Notice(problem, "Rename it, or move it out of this folder.", Location(path)))

    def read_root_file(self, path: str) -> None:
        """Read one file as HTCondor reads its condor_config."""
        self.table.define_literal("CONFIG_ROOT", os.path.dirname(os.path.abspath(path)), DETECTED)
        self.read_file(path, "config file")
        self._read_local_sources()

    def read_environment(self, only: str = "") -> None:
        """Apply _CONDOR_X, then _PYBATCHD_X, for each X that has `only` in it."""
        variables = sorted(name for name in self.table.environment if name.startswith("_"))
        for prefix in VARIABLE_PREFIXES:
            for variable in variables:
                name = variable[len(prefix) :]
                if variable.upper().startswith(prefix) and only in name.upper() and _is_setting(name.upper()):
                    self.table.define(name, self.table.environment[variable].strip(), ENVIRONMENT)

    def _directive(self, keyword: str, options: str, rest: str, where: Location) -> bool:
        if keyword in ("include", "@include", "use"):
            self.guard(keyword.lstrip("@"), f"{options} {rest}", where)
        return super()._directive(keyword, options, rest, where)

    def _assign(self, word: str, text: str, where: Location) -> None:
        if "$" in word:
            self.guard("name", word, where)
        super()._assign(word, text, where)

    def _warn(self, notice: Notice) -> None:
        self.warnings.append(notice)

    def _setting(self, name: str) -> tuple[str, Location | None]:
        if definition := self.table.get(name):
            self.guard(name, definition.text, definition.where)
        return (self.table.value(name) or "").strip(), definition.where if definition else None

    def _read_local_sources(self) -> None:
        self.read_environment(only="LOCAL_CONFIG_")
        folders, _ = self._setting("LOCAL_CONFIG_DIR")
        first_files = list(self.files)
        self._read_local_folders(first_files)
        self._read_local_files()
        if self._setting("LOCAL_CONFIG_DIR")[0] != folders:
            self._read_local_folders(first_files)

    def _read_local_folders(self, first_files: list[str]) -> None:
        """Read LOCAL_CONFIG_DIR. It often names config.d itself, so `first_files` are skipped."""
        folders, where = self._setting("LOCAL_CONFIG_DIR")
        if not folders:
            return
        from pybatchd.common.config.name_pattern import NamePattern

        setting = "LOCAL_CONFIG_DIR_EXCLUDE_REGEXP"
        pattern, pattern_where = self._setting(setting)
        excluded = NamePattern(pattern or "^$", setting, pattern_where)
        read = {os.path.realpath(path) for path in first_files}
        for folder in values.words(folders):
            for name in _names_in(folder, where):
                path = os.path.join(folder, name)
                if not (os.path.isdir(path) or excluded.is_in(name) or os.path.realpath(path) in read):
                    self.read_file(path, "config file", where)

    def _read_local_files(self) -> None:
        """Read LOCAL_CONFIG_FILE.

        If a file changes that list, go on with the unread files of the new list.
        """
        done: set[str] = set()
        pending: list[str] = []
        listed = ""
        while True:
            latest, where = self._setting("LOCAL_CONFIG_FILE")
            if latest != listed:
                listed = latest
                sources = [listed] if listed.endswith("|") else values.words(listed)
                pending = [source for source in reversed(sources) if source not in done]
            if not pending or where is None:
                return
            source = pending.pop()
            done.add(source)
            if source.endswith("|"):
                self.read_command(source[:-1].strip(), where)
            elif os.path.exists(source) or self._local_file_is_required():
                self.read_file(source, "LOCAL_CONFIG_FILE", where)

    def _local_file_is_required(self) -> bool:
        text, where = self._setting("REQUIRE_LOCAL_CONFIG_FILE")
        try:
            return values.boolean(text or "true")
        except values.BadValue as error:
            raise UserError(f"REQUIRE_LOCAL_CONFIG_FILE {error.problem}.", error.remedy, where) from None


def _is_setting(name: str) -> bool:
    return name not in ("", "SLOT", "BIN") and not name.startswith(_NOT_SETTINGS)


def _names_in(folder: str, where: Location | None) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except FileNotFoundError:
        return []
    except OSError as error:
        problem = f'Cannot read the config folder "{folder}": {error.strerror}.'
        raise UserError(problem, "Check its name and permissions.", where) from None


def _detected(home: str, scopes: list[str]) -> dict[str, str]:
    system, _, machine = host.uname()
    opsys = host.opsys()
    facts = {
        "ARCH": host.arch(),
        "CONDOR_VERSION": ".".join(map(str, HTCONDOR_VERSION)),
        "DETECTED_CPUS": str(host.detected_cpus()),
        "DETECTED_MEMORY": str(host.detected_memory_mb()),
        "DETECTED_PHYSICAL_CPUS": str(host.detected_cores()),
        "FULL_HOSTNAME": host.full_hostname(),
        "HOSTNAME": host.hostname(),
        "LOCAL_DIR": home,
        "LOCALNAME": scopes[0],
        "OPSYS": opsys,
        **{name.upper(): str(value) for name, value in host.os_attributes().items()},
        **{f"UTSNAME_{name.upper()}": value for name, value in host.utsname().items()},
        "PID": str(os.getpid()),
        "PPID": str(os.getppid()),
        "SUBSYSTEM": scopes[-1],
        "UNAME_ARCH": machine,
        "UNAME_OPSYS": system,
        "USERNAME": account_name(),
    }
    truths = {f"Is{name.title()}": name in (scopes[-1], opsys) for name in (*SUBSYSTEMS, "LINUX", "WINDOWS")}
    return facts | {name: str(truth).lower() for name, truth in truths.items()}
