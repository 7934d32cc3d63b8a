"""The checks that read the code without running it: ruff, strict mypy and the import rules."""

from __future__ import annotations

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from environments import ROOT, SOURCE_FOLDERS, Environment, copy_source

_PLATFORM = ROOT / "common" / "platform"
_POSSESSIVE_GROUP = re.compile(r"(?<!\\)\)[*+?]\+")
_ASKS_FOR_THE_SYSTEM = re.compile(r"\bsys\.platform\b|\bos\.name\b")


def run_lint(environment: Environment) -> int:
    statuses = [environment.call("-m", "ruff", "check"), environment.call("-m", "ruff", "format", "--check")]
    with tempfile.TemporaryDirectory() as folder:
        tree = _lay_out_as_installed(Path(folder))
        cache = ROOT / ".mypy_cache"
        statuses.append(environment.call("-m", "mypy", "--cache-dir", cache / "packaging", "packaging"))
        for system in ("linux", "win32"):
            _choose_platform_modules(tree, system)
            options = ("--platform", system, "--cache-dir", cache / system)
            statuses.append(environment.call("-m", "mypy", *options, "pybatchd", cwd=tree))
            statuses.append(subprocess.call([environment.scripts / "lint-imports", "--no-cache"], cwd=tree))
    statuses += [
        _forbid(_POSSESSIVE_GROUP, "a possessive group matches wrongly before Python 3.11.5. Write (?>...)."),
        _forbid(_ASKS_FOR_THE_SYSTEM, "only common/platform/ may ask which system this is.", _PLATFORM),
    ]
    return int(any(statuses))


def _lay_out_as_installed(tree: Path) -> Path:
    """mypy and import-linter do not follow setuptools' table of folders."""
    copy_source(tree)
    (tree / "client").rename(tree / "pybatchd")
    for folder in SOURCE_FOLDERS[1:]:
        shutil.move(tree / folder, tree / "pybatchd")
    return tree


def _choose_platform_modules(tree: Path, system: str) -> None:
    """Leave what an import finds on that system, so that every caller is checked against it."""
    source, target = _PLATFORM, tree / "pybatchd" / "common" / "platform"
    shutil.rmtree(target)
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("windows", "__pycache__"))
    if system == "win32":
        for linux_only in ("containers", "desktop"):
            shutil.rmtree(target / linux_only)
        shutil.copytree(source / "windows", target, dirs_exist_ok=True)


def _forbid(pattern: re.Pattern[str], reason: str, except_in: Path | None = None) -> int:
    sources = (path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*.py"))
    offenders = [
        path for path in sources if except_in not in path.parents and pattern.search(path.read_text("utf-8"))
    ]
    for path in offenders:
        print(f"{path}: {reason}")
    return len(offenders)
