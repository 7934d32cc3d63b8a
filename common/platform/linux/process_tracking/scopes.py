"""Asking systemd for cgroups that are ours to manage, on a host with cgroup v2.

Starters and their jobs live in delegated scopes, apart from the other daemons. That has three effects:

- The controllers can be enabled there and not in the service's cgroup, where they would keep systemd from
  starting a new master while jobs live on.
- systemd stops a terminal's whole scope when the kernel kills a process in it for memory. It leaves a
  delegated scope running.
- A master that was started in a login stays in that session. This keeps the user's systemd, and with it the
  starter's scope, alive after the logout.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import time
from pathlib import Path

from pybatchd.common.platform.job_process import CpuShare
from pybatchd.common.platform.linux.process.processes import read_system_file
from pybatchd.common.platform.linux.process_tracking.cgroups import (
    DEDICATED_PREFIX,
    enable_controllers,
    move_process,
    pids_below,
)
from pybatchd.common.platform.linux.process_tracking.priority import weight_of
from pybatchd.common.platform.linux.service.service_manager import UNIT, ask_tool, is_available

# It is a top-level slice, because only there does a low weight yield to the sessions in user.slice.
SLICE = "pybatchd.slice"
_JOBS_SCOPE = "pybatchd-jobs.scope"
_ROOT = "/sys/fs/cgroup"
_JOBS_FOLDER = f"{_ROOT}/{SLICE}/{_JOBS_SCOPE}"
_LIMIT_FILES = ("memory.max", "memory.high", "cpu.max", "cpuset.cpus")
_ATTEMPTS, _PAUSE_S = 3, 0.2


def scope_prefix(daemon: str) -> list[str]:
    """Return the words that start a personal pool's daemon in a new scope, if it should and can have one."""
    own = _own_cgroup()
    is_in_terminal = "/user@" in own and own.endswith(".scope")
    is_wanted = daemon == "starter" or (daemon == "master" and is_in_terminal)
    return _personal_scope(daemon) if is_wanted and delegated_controllers() is not None else []


def delegated_controllers() -> list[str] | None:
    """Make a test scope and return its controllers, or None if we can get no lasting scope."""
    if not (_may_leave_own_cgroup() and (os.geteuid() == 0 or _user_manager_outlasts_us())):
        return None
    script = f'cat "{_ROOT}$(sed -n s/^0:://p /proc/self/cgroup)/cgroup.controllers"'
    answer = ask_tool([*_personal_scope("trial"), "sh"], script)
    return None if answer is None else answer.split()


class JobsScope:
    """The one scope of a system pool's starters. Only the master, which is root, uses it."""

    def __init__(self) -> None:
        # systemd ends a scope once it is empty. This process fills it until the master ends.
        self._holder: subprocess.Popen[bytes] | None = None
        self._niceness: int | None = None

    @property
    def folder(self) -> str:
        """The scope's cgroup, which is empty until `provide` has succeeded."""
        return _JOBS_FOLDER if self._holder and self._holder.poll() is None else ""

    def provide(self) -> None:
        if self.folder or not _may_leave_own_cgroup():
            return
        # systemd may be about to end the scope of an earlier master.
        for _ in range(_ATTEMPTS):
            with contextlib.suppress(OSError):
                self._hold()
                return
            time.sleep(_PAUSE_S)

    def set_niceness(self, niceness: int) -> None:
        if self.folder and niceness != self._niceness:
            self._niceness = niceness
            weight = round(100 * weight_of(CpuShare(niceness=niceness)))
            ask_tool(
                ["systemctl", "set-property", "--runtime", SLICE, f"CPUWeight={weight}", f"IOWeight={weight}"]
            )

    def _hold(self) -> None:
        prefix = [] if pids_below(_JOBS_FOLDER) else _systemd_run(_JOBS_SCOPE, f"--slice={SLICE}")
        holder = subprocess.Popen(
            [*prefix, "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, start_new_session=True
        )
        assert holder.stdin and holder.stdout
        try:
            holder.stdin.write(b"\n")
            if not (holder.stdout.read(1) and os.path.isdir(_JOBS_FOLDER)):
                raise ChildProcessError
            move_process(holder.pid, f"{_JOBS_FOLDER}/holder")
        except OSError:
            holder.communicate()
            raise
        enable_controllers(_JOBS_FOLDER)
        self._holder, self._niceness = holder, None


JOBS_SCOPE = JobsScope()


def remove_slice() -> None:
    """Remove the pool's slice. Call this only after the system pool has stopped."""
    if os.path.isdir(f"{_ROOT}/{SLICE}"):
        ask_tool(["systemctl", "stop", SLICE])
        ask_tool(["systemctl", "revert", SLICE])


def _personal_scope(purpose: str) -> list[str]:
    unit = f"{DEDICATED_PREFIX}{purpose}-{os.urandom(4).hex()}.scope"
    if os.geteuid() == 0:
        return _systemd_run(unit, "--slice=-.slice")
    # After `su` or in a cron job, this variable is missing or belongs to another user.
    return ["env", f"XDG_RUNTIME_DIR=/run/user/{os.geteuid()}", *_systemd_run(unit, "--user")]


def _systemd_run(unit: str, *options: str) -> list[str]:
    properties = ["Delegate=yes", "TasksMax=infinity"]
    if _own_cgroup().endswith(f"/{UNIT}"):
        # Units stop in reverse order, so at shutdown the master evicts the jobs before systemd signals them.
        properties.append(f"Before={UNIT}")
    words = ["systemd-run", "--scope", "--quiet", "--collect", f"--unit={unit}", "--description=pybatchd"]
    return [*words, *options, *(f"--property={each}" for each in properties)]


def _own_cgroup() -> str:
    return os.fsdecode(read_system_file("/proc/self/cgroup")).rpartition("0::")[2].strip()


def _may_leave_own_cgroup() -> bool:
    """Return False if another scheduler manages our cgroup, or if someone has put limits on it."""
    own = _own_cgroup()
    return (
        is_available()
        and b"memory" in read_system_file(f"{_ROOT}/cgroup.controllers").split()
        and own.endswith((".scope", ".service"))
        and all(read_system_file(f"{_ROOT}{own}/{name}")[:3] in (b"", b"\n", b"max") for name in _LIMIT_FILES)
    )


def _user_manager_outlasts_us() -> bool:
    import pwd

    uid = os.geteuid()
    if _own_cgroup().startswith(f"/user.slice/user-{uid}.slice/"):
        return True
    with contextlib.suppress(KeyError):
        return Path("/var/lib/systemd/linger", pwd.getpwuid(uid).pw_name).exists()
    return False
