"""The service's one rule in Windows Firewall."""

import subprocess
from collections.abc import Sequence

from pybatchd.common.platform.windows.api.service_record import (
    SERVICE,
    installed_folder,
    read_value,
    write_value,
)
from pybatchd.common.platform.windows.api.win32 import system_folder
from pybatchd.common.platform.windows.process.detached import real_python

_PORTS_VALUE = "OpenPorts"
_TIMEOUT_S = 20.0


def set_open_ports(ports: Sequence[str]) -> None:
    """Open these TCP ports, or ranges such as 20000-31999. With none, the rule is removed. Raises OSError."""
    wanted = ",".join(ports)
    if not installed_folder() or wanted == open_ports():
        return
    netsh("delete")
    write_value(_PORTS_VALUE, "")
    if wanted:
        scope = f'protocol=TCP localport={wanted} profile=domain,private program="{real_python()}"'
        if problem := netsh("add", f"dir=in action=allow {scope}"):
            raise OSError(f"Windows Firewall took no rule for port {wanted}: {problem}")
        write_value(_PORTS_VALUE, wanted)


def open_ports() -> str:
    return read_value(_PORTS_VALUE) or ""


def netsh(verb: str, details: str = "") -> str:
    """Add, delete or show our rule. Return the reason if that fails."""
    line = f'"{system_folder()}\\netsh.exe" advfirewall firewall {verb} rule name={SERVICE} {details}'
    try:
        result = subprocess.run(
            line,
            input=b"",
            capture_output=True,
            timeout=_TIMEOUT_S,
            creationflags=subprocess.CREATE_NO_WINDOW,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return "netsh did not answer."
    said = " ".join(result.stdout.decode("oem", "replace").split())
    return (said or "netsh failed.") if result.returncode else ""
