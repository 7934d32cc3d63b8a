"""Finding, walking and removing cgroups of either version. A pool's folder is below its starter's."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from typing import NamedTuple

from pybatchd.common.platform.linux.process.processes import read_system_file

# The name of every cgroup that is made for a starter alone begins with this.
DEDICATED_PREFIX = "pybatchd-"
_STARTER_LEAF = "pybatchd.starter"
_WANTED_CONTROLLERS = ("cpu", "memory")


class Layout(NamedTuple):
    """A folder for each controller, which is empty if we cannot use it. Version 2 has only one folder."""

    version: int
    freezer: str
    memory: str
    cpu: str
    cpuacct: str

    @property
    def folders(self) -> list[str]:
        return sorted({self.freezer, self.memory, self.cpu, self.cpuacct} - {""})

    def below(self, name: str) -> Layout:
        return Layout(self.version, *(folder and f"{folder}/{name}" for folder in self[1:]))


def possible_layouts(name: str) -> list[Layout]:
    """Return the places where a cgroup of that name could lie, the most capable first."""
    own = own_cgroups()
    layouts = []
    if "freezer" in own:
        layouts.append(Layout(1, *(own.get(controller, "") for controller in Layout._fields[1:])))
    if "" in own:
        top = own[""].removesuffix(f"/{_STARTER_LEAF}")
        enabled = read_system_file(f"{top}/cgroup.subtree_control").split()
        layouts.append(Layout(2, top, top * (b"memory" in enabled), top * (b"cpu" in enabled), top))
    return sorted((layout.below(name) for layout in layouts), key=lambda layout: not layout.memory)


def own_cgroups() -> dict[str, str]:
    """Return our cgroup for each controller that we may write to. The key for version 2 is ""."""
    paths = {}
    for line in os.fsdecode(read_system_file("/proc/self/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), path))
    folders = {}
    for line in os.fsdecode(read_system_file("/proc/self/mountinfo")).splitlines():
        mount, _, source = (part.split(" ") for part in line.partition(" - "))
        names = {"cgroup2": [""], "cgroup": source[-1].split(",")}.get(source[0], [])
        root = mount[3].rstrip("/")
        for name in names:
            if name in paths and f"{paths[name]}/".startswith(f"{root}/"):
                folder = mount[4] + paths[name].removeprefix(root).rstrip("/")
                if os.access(folder, os.W_OK):
                    folders[name] = folder
    return folders


def is_dedicated(folder: str) -> bool:
    return os.path.basename(folder).startswith(DEDICATED_PREFIX)


def take_over_own_cgroup() -> None:
    """Enable the controllers in a cgroup of version 2 that was made for this starter.

    The kernel allows that only in a cgroup with no process of its own, so we move to a leaf first.
    """
    top = own_cgroups().get("", "")
    if is_dedicated(top) and _available_controllers(top):
        with contextlib.suppress(OSError):
            move_process(os.getpid(), f"{top}/{_STARTER_LEAF}")
            enable_controllers(top)


def move_process(pid: int, folder: str) -> None:
    os.makedirs(folder, exist_ok=True)
    write_setting(f"{folder}/cgroup.procs", pid)


def enable_controllers(folder: str) -> None:
    """Let the cgroups below this one of version 2 be limited and weighted, as far as the host allows."""
    for controller in _available_controllers(folder):
        # The kernel refuses the cpu controller while a real-time process is in the way.
        with contextlib.suppress(OSError):
            write_setting(f"{folder}/cgroup.subtree_control", f"+{controller}")


def _available_controllers(folder: str) -> list[str]:
    offered = read_system_file(f"{folder}/cgroup.controllers").decode("ascii").split()
    return [controller for controller in _WANTED_CONTROLLERS if controller in offered]


def pids_below(top: str) -> set[int]:
    lists = (read_system_file(f"{folder}/cgroup.procs") for folder, _, _ in os.walk(top))
    return {int(pid) for listed in lists for pid in listed.split()}


def thaw_below(top: str) -> None:
    """Thaw all cgroups below `top`, because in version 1 a frozen process does not die of its kill signal."""
    for folder, _, _ in os.walk(top):
        write_if_possible(f"{folder}/freezer.state", "THAWED")


def remove_cgroup(top: str) -> bool:
    """Remove a cgroup and all below it. Return False if a process is still inside."""
    for folder, _, _ in os.walk(top, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(folder)
    return not os.path.exists(top)


def remove_cgroups(tops: Iterable[str]) -> bool:
    """Remove as many of the cgroups as can be removed. Return whether that was all."""
    return not [top for top in tops if not remove_cgroup(top)]


def write_setting(path: str, value: str | int) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC)
    try:
        os.write(descriptor, str(value).encode("ascii"))
    finally:
        os.close(descriptor)


def write_if_possible(path: str, value: str | int) -> None:
    """Write to a cgroup's file, unless an older kernel lacks it or the cgroup has vanished."""
    with contextlib.suppress(OSError):
        write_setting(path, value)
