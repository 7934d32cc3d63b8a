"""The checks that read the code without running it: ruff, strict mypy and the import rules."""

from __future__ import annotations

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from environments import ROOT, SOURCE_FOLDERS, Environment, copy_source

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
    statuses.append(_check_patterns())
    statuses.append(_check_that_only_platform_knows_the_system())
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
    source, target = ROOT / "common" / "platform", tree / "pybatchd" / "common" / "platform"
    shutil.rmtree(target)
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("windows", "__pycache__"))
    if system == "win32":
        shutil.rmtree(target / "containers")
        shutil.copytree(source / "windows", target, dirs_exist_ok=True)


def _check_patterns() -> int:
    sources = (path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*.py"))
    offenders = [path for path in sources if _POSSESSIVE_GROUP.search(path.read_text(encoding="utf-8"))]
    for path in offenders:
        print(f"{path}: a possessive group matches wrongly before Python 3.11.5. Write (?>...) around it.")
    return len(offenders)


def _check_that_only_platform_knows_the_system() -> int:
    offenders = [
        path
        for folder in SOURCE_FOLDERS
        for path in (ROOT / folder).rglob("*.py")
        if not path.is_relative_to(ROOT / "common" / "platform")
        and _ASKS_FOR_THE_SYSTEM.search(path.read_text(encoding="utf-8"))
    ]
    for path in offenders:
        print(f"{path}: only common/platform/ may ask which system this is")
    return len(offenders)
