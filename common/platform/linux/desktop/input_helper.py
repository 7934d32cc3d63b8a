"""Root's helper, which reads the input devices and passes on only the time of the last input.

It keeps two files in a folder that only the startd's account can enter. The modification time of `last-input`
is that time. `status` is locked while the helper lives, and holds the reason if it cannot see all input.
It looks at the devices twice a second, never when a key is pressed, so nothing shows the rhythm of typing.
It ends when its standard input closes.
"""

from __future__ import annotations

import fcntl
import os
import resource
import select
import socket
import struct
import sys
import time

NOT_RUNNING = "the input helper is not running"
_DEVICES = "/dev/input"
_TICK_S = 0.5
# struct input_event: a time, which is not needed, then type, code and value.
_EVENT = struct.Struct("2lHHi")
_EV_KEY, _EV_REL, _EV_ABS = 1, 2, 3
# EVIOCGPROP and EVIOCGBIT(EV_KEY), each for a bit mask of 96 bytes.
_GET_PROPERTIES, _GET_KEYS = 0x80604509, 0x80604521
_PROP_ACCELEROMETER = 1 << 6
# From Escape to F12, with the number pad. Power buttons, hot keys and headsets have none of these.
_TYPING_KEYS = (1 << 89) - 2
# BTN_LEFT, BTN_TOOL_PEN, BTN_TOOL_FINGER and BTN_TOUCH.
_POINTER_BUTTONS = sum(1 << code for code in (0x110, 0x140, 0x145, 0x14A))
# BTN_JOYSTICK and BTN_GAMEPAD.
_GAME_BUTTONS = 1 << 0x120 | 1 << 0x130
# KEY_POWER, KEY_SLEEP, KEY_WAKEUP, KEY_SUSPEND and KEY_BATTERY, which firmware sends on a keyboard's behalf.
_FIRMWARE_KEYS = frozenset({116, 142, 143, 205, 236})
_NETLINK_KOBJECT_UEVENT = 15


def personal_event_types(keys: int, properties: int) -> frozenset[int]:
    """Return the types of event by which a device with these capabilities shows that a person is there."""
    if properties & _PROP_ACCELEROMETER:
        return frozenset()
    if keys & _POINTER_BUTTONS:
        return frozenset({_EV_KEY, _EV_REL, _EV_ABS})
    # The axes of a joystick drift by themselves.
    return frozenset({_EV_KEY} if keys & (_TYPING_KEYS | _GAME_BUTTONS) else ())


def shows_a_person(events: bytes, types: frozenset[int]) -> bool:
    return any(
        kind in types and not (kind == _EV_KEY and code in _FIRMWARE_KEYS)
        for _, _, kind, code, _ in _EVENT.iter_unpack(events)
    )


def read_report(folder: str) -> tuple[float, str]:
    """Return the time of the last input, and the reason if the helper may have missed a later one."""
    last_input = 0.0
    try:
        last_input = os.stat(f"{folder}/last-input").st_mtime
        with open(f"{folder}/status", encoding="utf-8") as status:
            try:
                fcntl.flock(status, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return last_input, status.read()
    except OSError:
        pass
    return last_input, NOT_RUNNING


class _Devices:
    def __init__(self) -> None:
        self.problem = ""
        # Devices go by name and inode, since a new device can take the name of one that was unplugged.
        self._known: set[tuple[str, int]] = set()
        self._open: dict[int, frozenset[int]] = {}

    def open_new(self) -> None:
        try:
            with os.scandir(_DEVICES) as entries:
                present = {(entry.path, entry.inode()) for entry in entries if entry.name.startswith("event")}
        except OSError:
            present = set()
        self.problem = "" if present else f"there are no devices in {_DEVICES}"
        self._known &= present
        for path, inode in present - self._known:
            try:
                self._open_device(path)
                self._known.add((path, inode))
            except PermissionError as error:
                self.problem = f"root cannot read {path}: {error.strerror}"
            except OSError:
                # It is being unplugged.
                continue

    def were_used(self) -> bool:
        """Throw away all events since the last call, and return whether a person caused any."""
        is_used = False
        for descriptor, types in list(self._open.items()):
            try:
                while events := os.read(descriptor, 1024 * _EVENT.size):
                    is_used = is_used or shows_a_person(events, types)
            except BlockingIOError:
                continue
            except OSError:
                del self._open[descriptor]
                os.close(descriptor)
        return is_used

    def _open_device(self, path: str) -> None:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            keys, properties = (
                int.from_bytes(fcntl.ioctl(descriptor, request, bytes(96)), "little")
                for request in (_GET_KEYS, _GET_PROPERTIES)
            )
            if types := personal_event_types(keys, properties):
                self._open[os.dup(descriptor)] = types
        finally:
            os.close(descriptor)


def _hot_plug_sockets() -> list[socket.socket]:
    """Subscribe to the kernel's announcements of new devices.

    Without them, a device is found at the next tick.
    """
    try:
        hot_plug = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_KOBJECT_UEVENT)
        hot_plug.bind((0, 1))
    except OSError:
        return []
    return [hot_plug]


def main(folder: str) -> None:
    # A core dump could hold keystrokes.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.umask(0o022)
    record = f"{folder}/last-input"
    if not os.path.exists(record):
        os.close(os.open(record, os.O_CREAT, 0o644))
        os.utime(record, (0, 0))
    status = os.open(f"{folder}/status", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
    devices, hot_plug, shown = _Devices(), _hot_plug_sockets(), ""
    devices.open_new()
    fcntl.flock(status, fcntl.LOCK_EX)
    tick_at = 0.0
    while True:
        if time.monotonic() >= tick_at:
            tick_at = time.monotonic() + _TICK_S
            if devices.were_used():
                os.utime(record)
        if devices.problem != shown:
            shown = devices.problem
            os.ftruncate(status, os.pwrite(status, shown.encode("utf-8"), 0))
        ready, _, _ = select.select([sys.stdin, *hot_plug], [], [], max(tick_at - time.monotonic(), 0))
        if sys.stdin in ready:
            return
        if ready:
            try:
                hot_plug[0].recv(1)
            except OSError:
                # Some announcements were lost, which does no harm: every device is looked at.
                continue
        devices.open_new()


if __name__ == "__main__":
    main(sys.argv[1])
