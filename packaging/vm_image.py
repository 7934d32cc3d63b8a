"""The guest has two disks: a cached one with Debian, and a fresh one with this checkout."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from environments import ROOT

SUITE = os.environ.get("PYBATCHD_VM_SUITE", "bookworm")
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pybatchd", "vm")
_HOST_TOOLS = {"qemu-system-x86_64": "qemu-system-x86", "mmdebstrap": "mmdebstrap", "mke2fs": "e2fsprogs"}
_PACKAGES = """
    linux-image-amd64 kmod udev systemd-sysv libpam-systemd dbus dbus-user-session polkitd login
    python3 procps iproute2 busybox-static nfs-kernel-server
""".split()
_UNIT = """\
[Unit]
Requires=basic.target dbus.service systemd-logind.service systemd-user-sessions.service
After=basic.target dbus.service systemd-logind.service systemd-user-sessions.service
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate

[Service]
Type=oneshot
ExecStart=mount -t ext4 /dev/vdb /opt
ExecStart=bash /opt/run-tests
IgnoreSIGPIPE=no
KillSignal=SIGKILL
OOMPolicy=continue
TasksMax=infinity
"""
_FILES = {
    "etc/hosts": "127.0.0.1 localhost vm\n",
    "etc/systemd/system/tests.service": _UNIT,
    # A small initial RAM disk is quick to build and to unpack.
    "etc/initramfs-tools/conf.d/small": "MODULES=list\n",
    "usr/share/initramfs-tools/modules.d/disk": "virtio_pci\nvirtio_blk\next4\n",
}
_SCRIPT = "#!/opt/pybatchd/bin/python\nfrom {module} import {function}\nraise SystemExit({function}())\n"
_PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
_REQUIREMENTS = [*_PROJECT["project"]["dependencies"], "pytest", "pytest-timeout"]


class Image:
    """The guest's system.

    Its files are also kept unpacked, so that its Python can compile bytecode without emulation.
    """

    def __init__(self) -> None:
        self._folder = _CACHE / f"{SUITE}-{_digest(_PACKAGES, _FILES)}"
        self._tree = self._folder / "tree"
        self._venv = self._tree / f"venv-{_digest(_REQUIREMENTS)}"
        self.disk = self._folder / "disk"
        self._folder.mkdir(parents=True, exist_ok=True)
        with open(_CACHE / "lock", "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            _install_host_tools()
            if not self.disk.exists():
                self._build_system()
            if not self._venv.exists():
                self._build_venv()
        self.kernel = next(self._tree.glob("boot/vmlinuz-*"))
        self.initrd = next(self._tree.glob("boot/initrd.img-*"))

    def write_software_disk(self, disk: Path, script: str) -> None:
        """Write the disk with /opt/pybatchd as users install it, /opt/checkout/tests, and `script`."""
        with tempfile.TemporaryDirectory(dir=self._tree / "tmp") as name:
            opt = Path(name)
            shutil.copytree(self._venv, opt / "pybatchd", symlinks=True, copy_function=os.link)
            site = next(opt.glob("pybatchd/lib/python3*/site-packages"))
            for package, folder in _PROJECT["tool"]["setuptools"]["package-dir"].items():
                _copy(ROOT / folder, site.joinpath(*package.split(".")))
            for command, entry in _PROJECT["project"]["scripts"].items():
                module, _, function = entry.partition(":")
                text = _SCRIPT.format(module=module, function=function)
                (opt / "pybatchd/bin" / command).write_text(text, encoding="utf-8")
                (opt / "pybatchd/bin" / command).chmod(0o755)
            _copy(ROOT / "tests", opt / "checkout/tests")
            shutil.copy(ROOT / "pyproject.toml", opt / "checkout")
            (opt / "run-tests").write_text(script, encoding="utf-8")
            self._compile(site / "pybatchd")
            opt.chmod(0o755)
            _make_disk(opt, disk, "1G")

    def _build_system(self) -> None:
        print(f"Building Debian {SUITE} in {self._folder} ...", flush=True)
        shutil.rmtree(self._tree, ignore_errors=True)
        with tempfile.TemporaryDirectory() as extra:
            os.chmod(extra, 0o755)
            for name, text in _FILES.items():
                Path(extra, name).parent.mkdir(parents=True, exist_ok=True)
                Path(extra, name).write_text(text, encoding="utf-8")
            options = [f"--include={','.join(_PACKAGES)}", f"--essential-hook=sync-in {extra} /"]
            _run("unshare", "--mount", "mmdebstrap", "--quiet", "--variant=apt", *options, SUITE, self._tree)
        # mmdebstrap copies these two from the host.
        (self._tree / "etc/hostname").write_text("vm\n", encoding="ascii")
        (self._tree / "etc/resolv.conf").unlink(missing_ok=True)
        draft = self.disk.with_suffix(".new")
        _make_disk(self._tree, draft, "8G")
        draft.rename(self.disk)

    def _build_venv(self) -> None:
        draft = self._tree / "opt/pybatchd"
        _run(
            "chroot",
            self._tree,
            "/usr/bin/python3",
            "-m",
            "venv",
            "--clear",
            "--without-pip",
            "/opt/pybatchd",
        )
        site = next(draft.glob("lib/python3*/site-packages"))
        options = ["--python-version", site.parent.name.removeprefix("python"), "--only-binary=:all:"]
        options += ["--quiet", "--no-compile", "--disable-pip-version-check", "--root-user-action=ignore"]
        with tempfile.TemporaryDirectory() as tools:
            _run(sys.executable, "-m", "venv", tools)
            _run(f"{tools}/bin/pip", "install", *options, "--target", site, *_REQUIREMENTS)
        self._compile(site)
        draft.rename(self._venv)

    def _compile(self, folder: Path) -> None:
        inside = f"/{folder.relative_to(self._tree)}"
        _run("chroot", self._tree, "/usr/bin/python3", "-m", "compileall", "-q", inside)


def _install_host_tools() -> None:
    if missing := [package for tool, package in _HOST_TOOLS.items() if not shutil.which(tool)]:
        _run("apt-get", "update", "-qq")
        _run(
            "apt-get", "-o", "DPkg::Lock::Timeout=300", "install", "-qq", "--no-install-recommends", *missing
        )


def _make_disk(contents: Path, disk: Path, size: str) -> None:
    disk.write_bytes(b"")
    _run("mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", contents, disk, size)


def _copy(source: Path, target: Path) -> None:
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def _run(*command: str | Path) -> None:
    if subprocess.call(command, stdin=subprocess.DEVNULL):
        sys.exit(f"{command[0]} failed, for the reason above.")
