"""These tests change the whole host, so they are collected only in the guest of `dev.py vm`."""

import os

if "PYBATCHD_TEST_VM" not in os.environ:
    collect_ignore_glob = ["*"]


def pytest_runtest_logreport(report):
    # A run takes minutes, so the cause of a failure is shown at once and not only at the end.
    if report.failed:
        print(f"\n{report.longreprtext}", flush=True)
