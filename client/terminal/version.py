"""The version lines that HTCondor's clients parse."""

from __future__ import annotations

import pybatchd
from pybatchd.common.macros import HTCONDOR_VERSION
from pybatchd.common.platform import host


def version_lines() -> str:
    release = ".".join(map(str, HTCONDOR_VERSION))
    return (
        f"$CondorVersion: {release} pybatchd {pybatchd.__version__} $\n"
        f"$CondorPlatform: {host.arch()}-{system_name()} $"
    )


def system_name() -> str:
    return "_".join(filter(None, host.distribution()))
