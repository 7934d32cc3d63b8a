"""A program that asks the process `PID` to stop: it types Ctrl-C in its console, or else closes its windows.

It is a process of its own because only one that is attached to a console can type there.
"""

import ctypes
import sys
from ctypes import wintypes

_WM_CLOSE = 0x10
_CTRL_C_EVENT = 0


def close_windows(pid: int) -> None:
    user32 = ctypes.WinDLL("user32")

    def visit(number: int, _: int) -> bool:
        window, owner = wintypes.HWND(number), wintypes.DWORD()
        user32.GetWindowThreadProcessId(window, ctypes.byref(owner))
        if owner.value == pid and user32.IsWindowVisible(window):
            user32.PostMessageW(window, _WM_CLOSE, None, None)
        return True

    user32.EnumWindows(ctypes.WINFUNCTYPE(wintypes.BOOL, wintypes.HWND, wintypes.LPARAM)(visit), None)


def interrupt(pid: int) -> bool:
    """Type Ctrl-C in the process's console. Return False if it has none."""
    kernel32 = ctypes.WinDLL("kernel32")
    kernel32.FreeConsole()
    if not kernel32.AttachConsole(pid):
        return False
    kernel32.SetConsoleCtrlHandler(None, True)
    return bool(kernel32.GenerateConsoleCtrlEvent(_CTRL_C_EVENT, 0))


if __name__ == "__main__" and not interrupt(int(sys.argv[1])):
    close_windows(int(sys.argv[1]))
