"""`pymaster aliases`: HTCondor's names for our commands, for programs that call those."""

from __future__ import annotations

import os
import shutil
import site
import sys
import sysconfig
from pathlib import Path

import pybatchd
from pybatchd.api.bindings import MODULES
from pybatchd.commands.catalogue import program_names
from pybatchd.commands.pyvacate import JOB_ALIAS
from pybatchd.common.base.errors import UserError
from pybatchd.terminal.cli import Arguments, Command

COMMAND = Command(
    "pymaster aliases",
    "FOLDER",
    "Write condor_submit, condor_q and the other condor_* names into a folder, as links to our commands.\n"
    "It also gets the modules htcondor2, classad2, htcondor and classad. With that folder on PATH and\n"
    "PYTHONPATH, programs written for HTCondor's commands or bindings use this pool.",
    'pymaster aliases ~/condor-names && export PATH="$HOME/condor-names:$PATH" PYTHONPATH=~/condor-names',
)

_NOT_HTCONDORS = ("pyjob_status", "pymaster", "pyoverflow", "pyrerun", "pyrun", "pyusage", "pyweb")
_LARGEST_LAUNCHER_BYTES = 2**20
_MODULE_HEADING = "# `pymaster aliases` wrote this module, which stands in for HTCondor's.\n"
_MODULE = """\
import importlib.util
import site
import sys

if sys.version_info < (3, 11):
    raise ImportError(f"pybatchd's {{__name__}} needs Python 3.11 or newer.")
# A program in another environment gets pybatchd from the pool's, which is searched last.
if importlib.util.find_spec("pybatchd") is None:
    for folder in {folders!a}:
        site.addsitedir(folder)
importlib.import_module("pybatchd.api.bindings").interpreter = {interpreter!a}
sys.modules[__name__] = importlib.import_module(f"pybatchd.api.bindings.{{__name__}}")
"""


def _write(arguments: Arguments) -> int:
    if len(arguments.words) != 1 or not arguments.words[0]:
        raise UserError("name one folder for the aliases.", "For example: pymaster aliases ~/condor-names")
    folder = Path(arguments.words[0]).absolute()
    programs = [_installed(name) for name in program_names() if name not in _NOT_HTCONDORS]
    aliases = {folder / f"condor_{program.name.removeprefix('py')}": program for program in programs}
    vacate = _installed("pyvacate")
    aliases[folder / f"{JOB_ALIAS}{vacate.suffix}"] = vacate
    modules = [folder / f"{name}.py" for name in MODULES]
    foreign = [alias for alias in aliases if os.path.lexists(alias) and not _is_ours(alias, aliases[alias])]
    foreign += [module for module in modules if os.path.lexists(module) and not _is_our_module(module)]
    # Python would prefer a package to our module.
    foreign += [folder / name for name in MODULES if (folder / name / "__init__.py").exists()]
    if foreign:
        raise UserError(f"{foreign[0]} exists, and is not ours.", "Name another folder. Nothing was written.")
    folder.mkdir(parents=True, exist_ok=True)
    for alias, program in aliases.items():
        alias.unlink(missing_ok=True)
        # Windows lets few users make links, and its launchers work from any place.
        (shutil.copy if program.suffix else os.symlink)(program, alias)
    text = _MODULE_HEADING + _MODULE.format(folders=_package_folders(), interpreter=sys.executable)
    for module in modules:
        module.write_text(text, encoding="utf-8")
    written = f"{len(aliases)} aliases and {len(modules)} modules"
    print(f"Wrote {written} into {folder}. Put that folder on PATH and PYTHONPATH.")
    return 0


def _package_folders() -> list[str]:
    """Return the folders from which this interpreter gets pybatchd and what it needs."""
    package = Path(pybatchd.__file__).parent
    folders = [str(package.parent)] if package.name == "pybatchd" else []
    folders += [each for each in sys.path if each in (*site.getsitepackages(), site.getusersitepackages())]
    return list(dict.fromkeys(folders))


def _is_our_module(module: Path) -> bool:
    is_small = module.is_file() and module.stat().st_size < _LARGEST_LAUNCHER_BYTES
    return is_small and module.read_bytes().startswith(_MODULE_HEADING.strip().encode())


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
