"""Who may pause a system pool's machine."""

import pytest

pytestmark = pytest.mark.slow


def test_a_named_user_may_pause_and_resume_but_not_drain_and_others_may_not_pause(machine, start_service):
    start_service("PAUSE_USERS = ann")
    assert "PAUSE_USERS" in machine.run("pymaster pause", "ben", status=1)
    assert "runs no jobs" in machine.run("pymaster pause --for 2h", "ann")
    assert "administrator" in machine.run("pydrain", "ann", status=1)
    assert "no longer paused" in machine.run("pymaster resume", "ann")
