"""The types that describe a job's process and its measurements."""

from pybatchd.common.platform.portable.job_process import (
    Command,
    CpuShare,
    FamilyEndedError,
    Reading,
    cores_at,
)

__all__ = ["Command", "CpuShare", "FamilyEndedError", "Reading", "cores_at"]
