"""Every command's name and flag table, found in the modules that define them."""

from __future__ import annotations

import pkgutil
from importlib import import_module

import pybatchd.commands
from pybatchd.commands.cli import Command
from pybatchd.common.platform import host


def program_names() -> list[str]:
    modules = pkgutil.iter_modules(pybatchd.commands.__path__)
    return sorted(module.name for module in modules if module.name.startswith("py"))


def all_commands() -> list[Command]:
    """In order of name. An action with its own flags is a command too, such as "pymaster pause"."""
    foreign = "pool_service" if host.opsys() == "WINDOWS" else "windows_service"
    found: dict[str, Command] = {}
    for module in pkgutil.walk_packages(pybatchd.commands.__path__, "pybatchd.commands."):
        if not module.name.endswith(foreign):
            members = vars(import_module(module.name)).values()
            found.update((each.name, each) for each in members if isinstance(each, Command))
    return [found[name] for name in sorted(found)]
