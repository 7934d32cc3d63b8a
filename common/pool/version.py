"""The version and the platform in HTCondor's form, which its clients and some jobs' requirements parse."""

from __future__ import annotations

import pybatchd
from pybatchd.common.macros import HTCONDOR_VERSION
from pybatchd.common.platform import host


def condor_version() -> str:
    return f"$CondorVersion: {'.'.join(map(str, HTCONDOR_VERSION))} pybatchd {pybatchd.__version__} $"


def condor_platform() -> str:
    return f"$CondorPlatform: {host.arch()}-{system_name()} $"


def system_name() -> str:
    return "_".join(filter(None, host.distribution()))
