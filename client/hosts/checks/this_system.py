"""Chooses the host checks for this operating system."""

import sys

if sys.platform == "win32":
    from pybatchd.hosts.checks.windows import run_host_checks
else:
    from pybatchd.hosts.checks.linux import run_host_checks

__all__ = ["run_host_checks"]
