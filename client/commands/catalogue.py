"""Every command's name and flag table, found in the modules that define them."""

from __future__ import annotations

import re
from importlib import import_module
from pathlib import Path

from pybatchd.common.platform import host
from pybatchd.terminal.cli import Command

_FOLDER = Path(__file__).parent
_DEFINITION = re.compile(r"^\w+ = Command\(", re.MULTILINE)


def program_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("py*.py"))


def all_commands() -> list[Command]:
    """Return all commands in order of name. An action with its own flags, as "pymaster pause", is one."""
    foreign = "systemd_service" if host.opsys() == "WINDOWS" else "windows_service"
    found: dict[str, Command] = {}
    for path in _FOLDER.rglob("*.py"):
        # Only modules that define a command are imported, since others may need the web extra.
        if path.stem != foreign and _DEFINITION.search(path.read_text(encoding="utf-8")):
            name = ".".join(path.relative_to(_FOLDER).with_suffix("").parts)
            members = vars(import_module(f"{__package__}.{name}")).values()
            found.update((each.name, each) for each in members if isinstance(each, Command))
    return [found[name] for name in sorted(found)]
