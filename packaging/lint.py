"""The checks that read the code without running it: ruff, strict mypy and the import rules."""

from __future__ import annotations

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from environments import ROOT, SOURCE_FOLDERS, Environment, copy_source

# For each system, the files that never run on it. mypy still checks any of them that another file imports.
FOREIGN_FILES = {"linux": "/windows", "win32": "/linux|/systemd_"}
_PLATFORM = (ROOT / "common" / "platform", ROOT / "client" / "hosts" / "checks")
_POSSESSIVE_GROUP = re.compile(r"(?<!\\)\)[*+?]\+")
_ASKS_FOR_THE_SYSTEM = re.compile(r"\bsys\.platform\b|\bos\.name\b")


def run_lint(environment: Environment) -> int:
    statuses = [environment.call("-m", "ruff", "check"), environment.call("-m", "ruff", "format", "--check")]
    with tempfile.TemporaryDirectory() as folder:
        tree = _lay_out_as_installed(Path(folder))
        cache = ROOT / ".mypy_cache"
        statuses.append(environment.call("-m", "mypy", "--cache-dir", cache / "packaging", "packaging"))
        for system, foreign in FOREIGN_FILES.items():
            options = ("--platform", system, "--exclude", foreign, "--cache-dir", cache / system)
            statuses.append(environment.call("-m", "mypy", *options, "pybatchd", cwd=tree))
        statuses.append(subprocess.call([environment.scripts / "lint-imports", "--no-cache"], cwd=tree))
    statuses += [
        _forbid(_POSSESSIVE_GROUP, "a possessive group matches wrongly before Python 3.11.5. Write (?>...)."),
        _forbid(
            _ASKS_FOR_THE_SYSTEM, "only platform/ and hosts/checks/ may ask which system this is.", _PLATFORM
        ),
    ]
    return int(any(statuses))


def _lay_out_as_installed(tree: Path) -> Path:
    """Copy the source as installed, because mypy and import-linter do not read setuptools' folder table."""
    copy_source(tree)
    (tree / "client").rename(tree / "pybatchd")
    for folder in SOURCE_FOLDERS[1:]:
        shutil.move(tree / folder, tree / "pybatchd")
    return tree


def _forbid(pattern: re.Pattern[str], reason: str, except_in: tuple[Path, ...] = ()) -> int:
    sources = (path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*.py"))
    offenders = [
        path
        for path in sources
        if set(except_in).isdisjoint(path.parents) and pattern.search(path.read_text("utf-8"))
    ]
    for path in offenders:
        print(f"{path}: {reason}")
    return len(offenders)
