"""A Windows CPython under Wine, with pybatchd installed, in `.venv/windows` of the checkout."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from environments import ROOT, SOURCE_FOLDERS, Environment, copy_source

FOLDER = ROOT / ".venv" / "windows"
BASE = FOLDER / "python"
SCRIPTS = FOLDER / "venv" / "Scripts"
VARIABLES = {
    "WINEPREFIX": str(FOLDER / "prefix"),
    "WINEDEBUG": "-all",
    # No offers to download .NET or a browser, no menu entries, and no debugger waiting after a crash.
    "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=d",
    "LANG": "C.UTF-8",
    "DISPLAY": "",
}
_VERSION = "3.11"
_DEBIAN_PACKAGES = {"wine": ("wine", "wine64"), "ip": ("iproute2",)}
# pip judges markers by this host, so it misses cffi and colorama.
# Later cryptography needs a DLL that Wine 8 lacks.
_TEST_PACKAGES = ("pytest", "pytest-timeout", "hypothesis", "cffi", "colorama", "cryptography<43")


def set_up(linux: Environment) -> None:
    """Install whatever an earlier call has not."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    wanted = repr((project["dependencies"], project["scripts"]))
    stamp = FOLDER / "installed"
    _install_debian_packages()
    if stamp.exists() and stamp.read_text(encoding="utf-8") == wanted:
        _refresh_source()
        return
    print(f"Installing into {FOLDER} ...", flush=True)
    FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as source, ThreadPoolExecutor() as executor:
        prefix = executor.submit(_run, *in_isolation("wine", "winecfg", "-v", "win10"))
        wheel = executor.submit(_build_wheel, linux, Path(source))
        _install_python(linux, project["dependencies"])
        prefix.result()
        _install_product(wheel.result())
    _add_idle_programs()
    stamp.write_text(wanted, encoding="utf-8")


def in_isolation(*command: str | Path) -> list[str | Path]:
    """Return a command prefix that allows only loopback, and ends all processes when the command or we do."""
    script = """
        ip link set lo up && mkdir -p "$WINEPREFIX" && wineserver -p && "$@"
        status=$?
        wineserver -k
        exit $status
    """
    namespaces = [
        "setpriv",
        "--pdeathsig",
        "KILL",
        "unshare",
        "--net",
        "--pid",
        "--mount-proc",
        "--kill-child",
    ]
    # Debian's Wine reserves no addresses before it loads. A heap placed at random now and then covers
    # 0x7ffe0000, where Windows keeps its shared data, and that process fails to start.
    fixed_addresses = ["setarch", "--addr-no-randomize"]
    return [*namespaces, *fixed_addresses, "bash", "-c", script, "bash", *command]


def windows_path(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


def _install_debian_packages() -> None:
    missing = [name for tool, names in _DEBIAN_PACKAGES.items() if not shutil.which(tool) for name in names]
    if missing:
        if not shutil.which("apt-get"):
            sys.exit(f"Install these first: {', '.join(missing)}.")
        print(f"Installing {', '.join(missing)} with apt ...", flush=True)
        _run("apt-get", "update")
        _run("apt-get", "-o", "DPkg::Lock::Timeout=300", "install", "-y", "--no-install-recommends", *missing)


def _install_python(linux: Environment, dependencies: list[str]) -> None:
    if not (BASE / "python.exe").exists():
        if not shutil.which("micromamba"):
            sys.exit("Install micromamba first. It fetches conda-forge's Python for Windows.")
        _run(
            "micromamba",
            "create",
            "-y",
            "-p",
            BASE,
            "--platform",
            "win-64",
            "-c",
            "conda-forge",
            f"python={_VERSION}",
        )
        # micromamba lays pip out as for Linux, and Wine would confuse lib with Lib.
        shutil.rmtree(BASE / "lib", ignore_errors=True)
    packages = BASE / "Lib" / "site-packages"
    options = ["--platform", "win_amd64", "--python-version", _VERSION, "--only-binary", ":all:", "--upgrade"]
    _run(
        linux.python,
        "-m",
        "pip",
        "install",
        *options,
        "--target",
        packages,
        "pip",
        *dependencies,
        *_TEST_PACKAGES,
    )
    _adapt_trio(packages / "trio" / "_core" / "_io_windows.py")


def _adapt_trio(module: Path) -> None:
    """Patch trio, because Wine 8 knows only one of the two ways in which it asks for a socket's handle."""
    text = module.read_text(encoding="utf-8")
    if "WSAIoctls.SIO_BSP_HANDLE_SELECT" not in text:
        sys.exit(f"{module} has changed, so it cannot be adapted to Wine.")
    module.write_text(text.replace("WSAIoctls.SIO_BSP_HANDLE_SELECT", "WSAIoctls.SIO_BASE_HANDLE"), "utf-8")


def _build_wheel(linux: Environment, folder: Path) -> Path:
    copy_source(folder)
    _run(linux.python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, folder)
    return next(folder.glob("*.whl"))


def _install_product(wheel: Path) -> None:
    """Install the wheel into a virtual environment, as users do. Its python.exe is only a launcher."""
    script = """set -e
        wine "$1" -m venv --clear --system-site-packages --without-pip "$2"
        wine "$3" -m pip --isolated install --disable-pip-version-check --no-index --no-deps --no-compile "$4"
    """
    arguments = (BASE / "python.exe", SCRIPTS.parent, SCRIPTS / "python.exe", wheel)
    _run(*in_isolation("bash", "-c", script, "bash", *map(windows_path, arguments)))


def _add_idle_programs() -> None:
    """Add programs that tests of the queue submit and never run."""
    folder = FOLDER / "prefix" / "drive_c" / "bin"
    folder.mkdir(exist_ok=True)
    for name in ("sleep", "true"):
        (folder / name).write_bytes(b"MZ")


def _refresh_source() -> None:
    package = SCRIPTS.parent / "Lib" / "site-packages" / "pybatchd"
    for folder in SOURCE_FOLDERS:
        target = package if folder == "client" else package / folder
        shutil.copytree(
            ROOT / folder, target, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True
        )


def _run(*command: str | Path) -> None:
    variables = {**os.environ, **VARIABLES, "DEBIAN_FRONTEND": "noninteractive"}
    result = subprocess.run(
        command,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    if result.returncode:
        sys.exit(f"{result.stdout.decode(errors='replace')}\n{command[0]} failed, for the reason above.")
