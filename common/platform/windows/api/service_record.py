"""What the registry knows of our service. Only an administrator can change it."""

import winreg

SERVICE = "pybatchd"
KEY = f"SYSTEM\\CurrentControlSet\\Services\\{SERVICE}\\Parameters"
FOLDER_VALUE = "Home"
DESKTOP_HELPER = "pybatchd.common.platform.desktop_helper"
# The service names its pool to the master in this variable, which `pool.home` reads.
HOME_VARIABLE = "PYBATCHD_HOME"


def installed_folder() -> str | None:
    """Return the folder of the pool that the service runs, if it is installed."""
    return read_value(FOLDER_VALUE)


def read_value(name: str) -> str | None:
    try:
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, KEY) as key:
            return str(winreg.QueryValueEx(key, name)[0])
    except OSError:
        return None


def write_value(name: str, text: str, path: str = KEY) -> None:
    with winreg.CreateKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
        winreg.SetValueEx(key, name, 0, winreg.REG_SZ, text)
