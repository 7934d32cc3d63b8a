"""The virtual environments that dev.py works in, under `.venv/` of the checkout."""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCE_FOLDERS = ("client", "common", "config", "daemons")


class Environment:
    def __init__(self, name: str) -> None:
        self.folder = ROOT / ".venv" / name
        self.scripts = Path(sysconfig.get_path("scripts", "venv", {"base": self.folder}))
        self.python = self.scripts / "python"

    def variables(self, **extra: str) -> dict[str, str]:
        return {**os.environ, "PATH": f"{self.scripts}{os.pathsep}{os.environ.get('PATH', '')}", **extra}

    def call(self, *arguments: str | Path, cwd: Path = ROOT) -> int:
        return subprocess.call([self.python, *arguments], cwd=cwd, env=self.variables())

    def install(self, *arguments: str | Path, is_current_for: bytes) -> None:
        """Run pip, unless it has already succeeded here for the same bytes."""
        stamp = self.folder / "installed"
        digest = hashlib.sha256(os.fsencode(ROOT) + is_current_for).hexdigest()
        if stamp.exists() and stamp.read_text(encoding="ascii") == digest:
            return
        print(f"Installing into {self.folder} ...", flush=True)
        if not stamp.exists() and subprocess.call([sys.executable, "-m", "venv", "--clear", self.folder]):
            sys.exit("Python could not make a virtual environment. On Debian, install python3-venv.")
        pip = [self.python, "-m", "pip", "install", "--disable-pip-version-check", *arguments]
        result = subprocess.run(pip, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
        if result.returncode:
            sys.exit(f"{result.stdout.decode(errors='replace')}\npip failed, for the reason above.")
        stamp.write_text(digest, encoding="ascii")


def for_developers() -> Environment:
    """Return an environment with the checkout itself, and the tools that test and check it."""
    environment = Environment("dev")
    environment.install("-e", f"{ROOT}[test,lint]", is_current_for=(ROOT / "pyproject.toml").read_bytes())
    return environment


def for_users(extras: str = "") -> Environment:
    """Return an environment with the package as users get it."""
    environment = Environment(extras or "user")
    with tempfile.TemporaryDirectory() as copy:
        copy_source(Path(copy))
        contents = b"".join(path.read_bytes() for path in sorted(Path(copy).rglob("*")) if path.is_file())
        environment.install(f"{copy}[{extras}]" if extras else copy, is_current_for=contents)
    return environment


def copy_source(target: Path) -> None:
    """Copy the source. Building from a copy keeps the files of an earlier build out of the wheel."""
    for folder in (*SOURCE_FOLDERS, "packaging/systemd"):
        shutil.copytree(ROOT / folder, target / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, target)
