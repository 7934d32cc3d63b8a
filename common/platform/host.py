"""What this machine is, found without the network and without heavy imports."""

from __future__ import annotations

import os
import sys

_ARCHITECTURES = {"x86_64": "X86_64", "amd64": "X86_64", "i386": "INTEL", "i586": "INTEL", "i686": "INTEL"}
_DISTRIBUTIONS = {"rhel": "RedHat", "amzn": "AmazonLinux", "linuxmint": "LinuxMint", "scientific": "SL"}


def full_hostname() -> str:
    """Return the name that the host gives itself. DNS is not asked, since it may take seconds to fail."""
    return uname()[1] or "localhost"


def hostname() -> str:
    return full_hostname().partition(".")[0]


def opsys() -> str:
    """Return the operating system as HTCondor spells it, such as LINUX."""
    return "WINDOWS" if sys.platform == "win32" else "LINUX"


def arch() -> str:
    """Return the processor as HTCondor spells it, such as X86_64 or aarch64."""
    machine = uname()[2]
    return _ARCHITECTURES.get(machine.lower(), machine)


def uname() -> tuple[str, str, str]:
    """Return the system's own names for itself, the host and the processor."""
    if sys.platform == "win32":
        import platform

        return "Windows", platform.node(), platform.machine()
    found = os.uname()
    return found.sysname, found.nodename, found.machine


def detected_cpus() -> int:
    """Count the logical CPUs that this process may run on."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def detected_cores() -> int:
    """Count the physical cores behind `detected_cpus`."""
    if sys.platform != "linux":
        import psutil

        return psutil.cpu_count(logical=False) or detected_cpus()
    if not _number_in("/sys/devices/system/cpu/smt/active"):
        return detected_cpus()
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return len({_contents(siblings.format(cpu)) or cpu for cpu in os.sched_getaffinity(0)})


def detected_memory_mb() -> int:
    """Return the physical memory in MiB, or the container's limit if that is less."""
    if sys.platform != "linux":
        import psutil

        return int(psutil.virtual_memory().total) >> 20
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    # A container sees its own cgroup at the root, under version 2 or version 1.
    files = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
    return min(physical, *(_number_in(path) or physical for path in files)) >> 20


def distribution() -> tuple[str, str]:
    """Return the system's short name and major version, such as ("Debian", "12").

    The version may be empty.
    """
    if sys.platform == "win32":
        return "Windows", str(sys.getwindowsversion().major)
    name, _, version = _release()
    return name, version.partition(".")[0]


def os_attributes() -> dict[str, str | int]:
    """Return the OpSys attributes of a slot's ad. Each is also a configuration macro of the same name."""
    if sys.platform == "win32":
        found = sys.getwindowsversion()
        # Windows 11 still gives its version as 10.0.
        product = 11 if found.build >= 22000 else found.major
        name, short_name, long_name = f"Windows{product}", f"Win{product}", f"Windows {product}"
        major = number = found.major * 100 + found.minor
        name_and_version, legacy = f"WINDOWS{major}", f"WINNT{found.major}{found.minor}"
    else:
        name, long_name, version = _release()
        major, minor = (int(part) if part.isdecimal() else 0 for part in f"{version}.".split(".")[:2])
        short_name, number = name, major * 100 + minor
        name_and_version, legacy = f"{name}{major or ''}", opsys()
    return {
        "OpSysAndVer": name_and_version,
        "OpSysLegacy": legacy,
        "OpSysLongName": long_name,
        "OpSysMajorVer": major,
        "OpSysName": name,
        "OpSysShortName": short_name,
        "OpSysVer": number,
    }


def utsname() -> dict[str, str]:
    """Return the fields of `uname -a`, by the ends of their names in UtsnameRelease and UTSNAME_RELEASE."""
    if sys.platform == "win32":
        return {}
    return dict(zip(("Sysname", "Nodename", "Release", "Version", "Machine"), os.uname(), strict=True))


def _release() -> tuple[str, str, str]:
    """Return the distribution's short name, long name and version."""
    text = _contents("/etc/os-release") or _contents("/usr/lib/os-release")
    lines = (line.partition("=") for line in text.splitlines())
    fields = {key: value.strip("\"'") for key, _, value in lines}
    name = _DISTRIBUTIONS.get(fields.get("ID", "")) or fields.get("NAME", "").partition(" ")[0] or uname()[0]
    return name, fields.get("PRETTY_NAME", name).partition(" (")[0], fields.get("VERSION_ID", "")


def _number_in(path: str) -> int | None:
    text = _contents(path).strip()
    return int(text) if text.isdigit() else None


def _contents(path: str) -> str:
    """Return the file's text, or "" if it cannot be read."""
    try:
        with open(path, encoding="utf-8", errors="replace") as stream:
            return stream.read()
    except OSError:
        return ""
