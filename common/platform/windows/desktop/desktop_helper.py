"""Runs in each user's session, and reports keyboard and mouse use to the service, which has no desktop."""

import time

from pybatchd.common.platform.windows.api.access import set_event
from pybatchd.common.platform.windows.api.service_record import installed_folder
from pybatchd.common.platform.windows.desktop.owner_activity import INPUT_EVENT, last_input_ms

_POLL_S = 1.0


def main() -> None:
    seen = None
    while installed_folder():
        if (latest := last_input_ms()) != seen:
            seen = latest
            set_event(INPUT_EVENT)
        time.sleep(_POLL_S)
