"""`pymaster aliases`: HTCondor's names for our commands, for programs that call those."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
from pathlib import Path

from pybatchd.commands.catalogue import program_names
from pybatchd.commands.pyvacate import JOB_ALIAS
from pybatchd.common.base.errors import UserError
from pybatchd.terminal.cli import Arguments, Command

COMMAND = Command(
    "pymaster aliases",
    "FOLDER",
    "Write condor_submit, condor_q and the other condor_* names into a folder, as links to our commands.\n"
    "With that folder on PATH, programs written for HTCondor's commands use this pool.",
    'pymaster aliases ~/condor-names && export PATH="$HOME/condor-names:$PATH"',
)

_NOT_HTCONDORS = ("pyjob_status", "pymaster", "pyoverflow", "pyrun", "pyweb")
_LARGEST_LAUNCHER_BYTES = 2**20


def _write(arguments: Arguments) -> int:
    if len(arguments.words) != 1 or not arguments.words[0]:
        raise UserError("name one folder for the aliases.", "For example: pymaster aliases ~/condor-names")
    folder = Path(arguments.words[0]).absolute()
    programs = [_installed(name) for name in program_names() if name not in _NOT_HTCONDORS]
    aliases = {folder / f"condor_{program.name.removeprefix('py')}": program for program in programs}
    vacate = _installed("pyvacate")
    aliases[folder / f"{JOB_ALIAS}{vacate.suffix}"] = vacate
    for alias, program in aliases.items():
        if os.path.lexists(alias) and not _is_ours(alias, program):
            raise UserError(f"{alias} exists, and is not ours.", "Name another folder. Nothing was written.")
    folder.mkdir(parents=True, exist_ok=True)
    for alias, program in aliases.items():
        alias.unlink(missing_ok=True)
        # Windows lets few users make links, and its launchers work from any place.
        (shutil.copy if program.suffix else os.symlink)(program, alias)
    print(f"Wrote {len(aliases)} aliases into {folder}. Put that folder on PATH.")
    return 0


def _installed(name: str) -> Path:
    """Return the installed command. It is looked for beside this one, since PATH may not lead there."""
    places = [os.path.dirname(os.path.realpath(sys.argv[0])), sysconfig.get_path("scripts")]
    for path in (Path(place, name + suffix) for place in places for suffix in ("", ".exe")):
        if path.is_file():
            return path
    raise UserError(f"{name} is not installed in {places[0]}.", "Install pybatchd again.")


def _is_ours(alias: Path, program: Path) -> bool:
    if alias.is_symlink():
        return alias.readlink().name == program.name
    is_small = alias.is_file() and alias.stat().st_size < _LARGEST_LAUNCHER_BYTES
    return is_small and f"from pybatchd.commands.{program.stem} import".encode() in alias.read_bytes()


VERBS = {"aliases": (COMMAND, _write)}
