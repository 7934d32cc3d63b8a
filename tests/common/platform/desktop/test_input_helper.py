"""Which devices and events count as a person, and how the helper's report is read."""

import struct
import subprocess
import sys

import pytest

from pybatchd.common.platform.linux.desktop import input_helper
from pybatchd.common.platform.linux.desktop.input_helper import (
    personal_event_types,
    read_report,
    shows_a_person,
)
from support.waiting import wait_until

KEY, REL, ABS, MSC, SWITCH, LED = 1, 2, 3, 4, 5, 17
KEY_A, KEY_VOLUME_UP, KEY_POWER, BTN_LEFT, BTN_GAMEPAD, BTN_TOUCH = 30, 115, 116, 0x110, 0x130, 0x14A
ACCELEROMETER = 1 << 6


@pytest.mark.parametrize(
    ("keys", "properties", "event", "is_person"),
    [
        ([KEY_A], 0, (KEY, KEY_A), True),
        ([KEY_A, KEY_VOLUME_UP], 0, (KEY, KEY_VOLUME_UP), True),
        ([KEY_A, KEY_POWER], 0, (KEY, KEY_POWER), False),
        ([KEY_A], 0, (LED, 0), False),
        ([BTN_LEFT], 0, (REL, 0), True),
        ([BTN_TOUCH], 0, (ABS, 0), True),
        ([BTN_TOUCH], ACCELEROMETER, (ABS, 0), False),
        ([BTN_GAMEPAD], 0, (KEY, BTN_GAMEPAD), True),
        ([BTN_GAMEPAD], 0, (ABS, 0), False),
        ([KEY_POWER], 0, (KEY, KEY_POWER), False),
        ([], 0, (ABS, 0), False),
        ([], 0, (SWITCH, 0), False),
    ],
)
def test_only_input_events_that_a_person_causes_count_as_activity(keys, properties, event, is_person):
    types = personal_event_types(sum(1 << key for key in keys), properties)
    events = struct.pack("2lHHi", 0, 0, MSC, 4, 1) + struct.pack("2lHHi", 0, 0, *event, 1)
    assert shows_a_person(events, types) == is_person


def test_the_input_helper_exits_with_its_master_and_is_reported_as_not_running(tmp_path):
    def is_running():
        return read_report(str(tmp_path))[1] != input_helper.NOT_RUNNING

    assert not is_running()
    command = [sys.executable, "-I", "-S", input_helper.__file__, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as helper:
        wait_until(is_running, "the helper to report")
    assert (helper.returncode, is_running()) == (0, False)
