"""These tests change the whole host, so they are collected only in the guest of `dev.py vm`."""

import os

if "PYBATCHD_TEST_VM" not in os.environ:
    collect_ignore_glob = ["*"]
