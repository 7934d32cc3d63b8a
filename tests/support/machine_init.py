"""The first process of a `Machine`: it lays out private files, and becomes systemd.

Its arguments are the folders that every account must be able to read, at their usual paths.
"""

import os
import subprocess
import sys
from pathlib import Path

_EMPTIED = ("/tmp", "/var/tmp", "/var/lib", "/var/log", "/var/mail", "/home", "/root")
_TARGETS = ("multi-user", "sysinit", "basic", "shutdown")


def run(*command):
    subprocess.run(command, check=True)


def cover(folder, mode="755"):
    run("mount", "-t", "tmpfs", "-o", f"mode={mode}", "tmpfs", folder)


def bind(source, target, *options):
    os.makedirs(target, exist_ok=True)
    run("mount", "--bind", *options, source, target)


def give_own_etc_and_dev():
    run("cp", "-a", "/etc", "/run/etc")
    run("rm", "-rf", "/run/etc/systemd", "/run/etc/pybatchd", "/run/etc/fstab")
    os.makedirs("/run/etc/systemd/system")
    bind("/run/etc", "/etc")
    os.makedirs("/run/dev/shm")
    os.chmod("/run/dev/shm", 0o1777)
    run("cp", "-a", *(f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom")), "/run/dev")
    Path("/run/dev/console").touch()
    bind("/run/dev", "/dev")


def hide_all_but(shown):
    """A closed folder above a shown one, such as /root, becomes an open and empty one."""
    for number, folder in enumerate(shown):
        bind(folder, f"/run/shown/{number}")
    closed = {str(up) for folder in shown for up in Path(folder).parents if not up.stat().st_mode & 1}
    for folder in sorted({*_EMPTIED, *closed}):
        if os.path.isdir(folder):
            cover(folder, "1777" if folder.endswith("/tmp") else "755")
    for number, folder in enumerate(shown):
        bind(f"/run/shown/{number}", folder, "-o", "ro")


def main():
    os.umask(0o022)
    cover("/run")
    give_own_etc_and_dev()
    os.mkdir("/run/units")
    for target in _TARGETS:
        Path(f"/run/units/{target}.target").write_text("[Unit]\nDefaultDependencies=no\n", encoding="ascii")
    run("mount", "-t", "sysfs", "-o", "ro", "sysfs", "/sys")
    run("mount", "-t", "cgroup2", "cgroup2", "/sys/fs/cgroup")
    bind("/proc/sys", "/proc/sys", "-o", "ro")
    run("ip", "link", "set", "lo", "up")
    hide_all_but(sorted(sys.argv[1:]))
    run("mount", "-o", "remount,bind,ro", "/")
    os.chdir("/")
    environment = {
        "container": "test",
        "SYSTEMD_UNIT_PATH": "/etc/systemd/system:/run/units",
        "SYSTEMD_GENERATOR_PATH": "/nonexistent",
        "SYSTEMD_ENVIRONMENT_GENERATOR_PATH": "/nonexistent",
    }
    harmless = ["setpriv", "--bounding-set=-sys_time,-sys_module,-sys_rawio"]
    systemd = ["/lib/systemd/systemd", "--system", "--unit=multi-user.target", "--log-target=console"]
    os.execve("/usr/bin/setpriv", [*harmless, *systemd], environment)


if __name__ == "__main__":
    main()
