"""Finds a way to ask the desktop session of the account that this process runs as."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Iterator
from functools import partial

from pybatchd.common.platform.linux.desktop.idle_clock import AbsentError, IdleClock
from pybatchd.common.platform.linux.desktop.session_bus import (
    MutterClock,
    ScreenSaverClock,
    session_variables,
)
from pybatchd.common.platform.linux.desktop.sessions import Session
from pybatchd.common.platform.linux.desktop.wayland import WaylandClock
from pybatchd.common.platform.linux.desktop.x11 import X11Clock


def open_idle_clock(session: Session | None) -> tuple[IdleClock | None, str]:
    """Return a clock for the session.

    If there is none, the text names a display that runs but cannot be asked, or is empty if none runs.
    """
    problem = ""
    for name, open_clock in _ways_to_ask(session):
        # Under a Wayland compositor, an X server misses most input.
        if problem.startswith("the Wayland") and name.startswith("the X server"):
            continue
        try:
            return open_clock(), ""
        except AbsentError:
            continue
        except OSError as error:
            is_silent = error.errno or isinstance(error, TimeoutError)
            problem = problem or f"{name} {'does not answer' if is_silent else error}"
    return None, problem


def _ways_to_ask(session: Session | None) -> Iterator[tuple[str, Callable[[], IdleClock]]]:
    runtime_folder = os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"
    bus = os.environ.get("DBUS_SESSION_BUS_ADDRESS") or f"unix:path={runtime_folder}/bus"
    yield "GNOME's idle monitor", partial(MutterClock, bus)
    environments = (session_variables(bus), os.environ)

    def values(name: str) -> list[str]:
        return [value for each in environments if (value := each.get(name))]

    kind, display = (session.kind, session.display) if session else ("", "")
    if kind != "x11":
        names = [*values("WAYLAND_DISPLAY"), *sorted(glob.glob("wayland-[0-9]", root_dir=runtime_folder))]
        for name in dict.fromkeys(names):
            yield f"the Wayland compositor {name}", partial(WaylandClock, os.path.join(runtime_folder, name))
    if kind != "wayland":
        authority_files = [*values("XAUTHORITY"), os.path.expanduser("~/.Xauthority")]
        for name in [display] if display else dict.fromkeys(values("DISPLAY")):
            yield f"the X server {name}", partial(X11Clock, name, authority_files)
    yield "the screen saver", partial(ScreenSaverClock, bus)
