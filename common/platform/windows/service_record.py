"""What the registry knows of our service. Only an administrator can change it."""

import winreg

SERVICE = "pybatchd"
KEY = f"SYSTEM\\CurrentControlSet\\Services\\{SERVICE}\\Parameters"
FOLDER_VALUE = "Home"


def installed_folder() -> str | None:
    """The pool that the service runs."""
    try:
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, KEY) as key:
            return str(winreg.QueryValueEx(key, FOLDER_VALUE)[0])
    except OSError:
        return None
