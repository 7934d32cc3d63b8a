"""A throw-away machine: a real systemd in private namespaces, with its own accounts and pybatchd."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import psutil

from support.waiting import PATIENCE_S, wait_until

ROOT = Path(__file__).resolve().parents[2]
_TOOLS = ("unshare", "nsenter", "setpriv", "useradd", "ip", "systemctl", "/lib/systemd/systemd")
_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_NAMESPACES = ("--pid", "--mount", "--cgroup", "--net", "--uts", "--ipc")


def why_no_machine():
    if os.geteuid():
        return "it needs root"
    if missing := [tool for tool in _TOOLS if not shutil.which(tool, path=_PATH)]:
        return f"it needs {missing[0]}"
    if not os.access(_own_cgroup() or "/nonexistent", os.W_OK):
        return "it needs a cgroup of version 2 to write to"
    trial = subprocess.run(["unshare", *_NAMESPACES, "--fork", "--mount-proc", "true"], check=False)
    return "it needs namespaces" if trial.returncode else ""


def _own_cgroup():
    mounts = [each.mountpoint for each in psutil.disk_partitions(all=True) if each.fstype == "cgroup2"]
    lines = Path("/proc/self/cgroup").read_text(encoding="utf-8").splitlines()
    return next((mount + line[3:] for mount in mounts for line in lines if line.startswith("0::")), None)


class Installation:
    """The package as a wheel installs it, in a virtual environment that borrows our libraries."""

    def __init__(self, folder):
        self.prefix = folder / "pybatchd"
        self._source = folder / "source"
        for name in ("client", "common", "config", "daemons", "packaging"):
            shutil.copytree(ROOT / name, self._source / name, ignore=shutil.ignore_patterns("__pycache__"))
        for name in ("pyproject.toml", "README.md"):
            shutil.copy(ROOT / name, self._source)
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.prefix], check=True, umask=0o022)
        self._install()
        libraries = sysconfig.get_path("purelib")
        (site,) = self.prefix.glob("lib/python*/site-packages")
        (site / "libraries.pth").write_text(f"{libraries}\n", encoding="utf-8")
        self.folders = {str(self.prefix), libraries, sys.base_prefix} - {"/usr", "/usr/local"}

    def upgrade(self):
        """To the same code under another version number, which it returns."""
        from pybatchd import __version__

        newer = f"{__version__}.post1"
        for path in (self._source / "pyproject.toml", self._source / "client/__init__.py"):
            text = path.read_text(encoding="utf-8").replace(f'"{__version__}"', f'"{newer}"', 1)
            path.write_text(text, encoding="utf-8")
        self._install()
        return newer

    def _install(self):
        pip = [sys.executable, "-m", "pip", "--python", self.prefix / "bin/python", "install", "--quiet"]
        subprocess.run([*pip, "--no-deps", self._source], check=True, umask=0o022)


class Machine:
    def __init__(self, installation):
        self.prefix = installation.prefix
        self._cgroup = Path(_own_cgroup(), f"pybatchd-test-{os.urandom(4).hex()}")
        self._cgroup.mkdir()
        enter = ["sh", "-c", 'echo 0 > "$0/cgroup.procs" && exec "$@"', self._cgroup]
        unshare = [
            "setpriv",
            "--pdeathsig=KILL",
            "unshare",
            *_NAMESPACES,
            "--fork",
            "--kill-child",
            "--mount-proc",
        ]
        init = [sys.executable, "-I", Path(__file__).with_name("machine_init.py"), *installation.folders]
        self._outer = subprocess.Popen(
            [*enter, *unshare, *init], env={"PATH": _PATH}, stdin=subprocess.DEVNULL
        )
        try:
            self._init = wait_until(self._booted_pid, "systemd to boot")
        except BaseException:
            self.close()
            raise

    def close(self):
        self._outer.kill()
        self._outer.wait()

        def is_removed():
            for folder, _, _ in os.walk(self._cgroup, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(folder)
            return not self._cgroup.exists()

        wait_until(is_removed, "the machine's processes to end")

    def path(self, path):
        """A file of the machine, as root outside reaches it. It must not lead through an absolute link."""
        return Path(f"/proc/{self._init}/root{path}")

    def read(self, path):
        return self.path(path).read_text(encoding="utf-8") if self.path(path).exists() else ""

    def run(self, script, user="root", status=0):
        """Run shell text in the account's home folder, and return all that it printed."""
        home = "/root" if user == "root" else f"/home/{user}"
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups", "env", "-C", home]
        result = subprocess.run(
            ["nsenter", "-t", str(self._init), *_NAMESPACES, *become, "sh", "-ec", textwrap.dedent(script)],
            env={"PATH": f"{self.prefix}/bin:{_PATH}", "HOME": home},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=2 * PATIENCE_S,
            check=False,
        )
        assert "Traceback" not in result.stdout, result.stdout
        assert status in (None, result.returncode), (script, result.returncode, result.stdout)
        return result.stdout.strip()

    def connect_to(self, switch, number):
        """Plug the machine into the bridge0 of that network namespace, at 10.77.0.NUMBER, as host mNUMBER."""
        link = ["ip", "-n", switch, "link"]
        peer = ["type", "veth", "peer", "eth0", "netns", str(self._init)]
        subprocess.run([*link, "add", f"m{number}", "up", "master", "bridge0", *peer], check=True)
        self.run(f"ip address add 10.77.0.{number}/24 dev eth0; ip link set eth0 up; hostname m{number}")

    def add_users(self, *names):
        for name in names:
            self.run(f"useradd --create-home --user-group {name}; chmod 700 /home/{name}")

    def write(self, user, name, text):
        self.run(f"touch {name}; chmod 755 {name}", user)
        self.path(f"/home/{user}/{name}").write_text(textwrap.dedent(text).lstrip(), encoding="utf-8")

    def configure(self, text, name="50-test"):
        self.path(f"/etc/pybatchd/{name}.conf").write_text(textwrap.dedent(text) + "\n", encoding="utf-8")

    def submit(self, user, script, *lines, flags=""):
        """Submit a shell script as a job, and return its cluster."""
        name = f"job-{os.urandom(4).hex()}"
        self.write(user, name, "#!/bin/sh\n" + textwrap.dedent(script))
        self.write(user, "job.sub", "\n".join([f"executable = {name}", *lines, "queue\n"]))
        return int(self.run(f"pysubmit -terse {flags} job.sub", user).splitlines()[-1].partition(".")[0])

    def wait_for_text(self, path):
        return wait_until(
            lambda: (text := self.read(path)).endswith("\n") and text.strip(), f"text in {path}"
        )

    def wait_for_history(self, cluster, attributes="ExitCode", user="root"):
        return wait_until(
            lambda: self.run(f"pyhistory {cluster} -af {attributes}", user), f"job {cluster} to end"
        )

    def daemons(self):
        """The pid of each, by name and owner's login name."""
        rows = json.loads(self.run("pymaster status --json 2> /dev/null"))
        return {(row["name"], row["owner"] and row["owner"].partition("@")[0]): row["pid"] for row in rows}

    def account_of(self, pid):
        """Empty once the process has ended."""
        return self.run(f"grep -qs '^State:.[^Z]' /proc/{pid}/status && stat -c %U /proc/{pid}", status=None)

    def show_logs(self):
        for path in [self.path("/dev/console"), *sorted(self.path("/var/log").rglob("*"))]:
            if path.is_file() and not path.is_symlink() and path.suffix in ("", ".log", ".stderr", ".txt"):
                print(f"--- {path}", *path.read_text("utf-8", "replace").splitlines()[-15:], sep="\n")

    def _booted_pid(self):
        assert self._outer.poll() is None, "the machine did not boot"
        for child in psutil.Process(self._outer.pid).children():
            is_ours = child.name() == "systemd"
            if is_ours and os.path.exists(f"/proc/{child.pid}/root/run/systemd/private"):
                return child.pid
        return None
