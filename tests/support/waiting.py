"""Waiting on conditions. The timeout only ends a test that has already failed."""

import os
import time

# An emulated machine sets a longer time.
PATIENCE_S = int(os.environ.get("PYBATCHD_TEST_PATIENCE_S", "60"))


def wait_until(condition, what="", timeout_s=PATIENCE_S):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout_s
    pause_s = 0.005
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what or condition}"
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.5, 0.1)
    return value
