"""The names of HTCondor's `htcondor2`."""

from pybatchd.api.bindings import errors
from pybatchd.api.bindings.enums import AdType, DaemonType
from pybatchd.api.bindings.pool_facts import Parameters

__all__ = [
    *("AdType", "AdTypes", "Collector", "DaemonType", "DaemonTypes", "HTCondorException", "JobAction"),
    *("JobEvent", "JobEventLog", "JobEventType", "JobStatus", "Schedd", "Submit", "SubmitResult"),
    *("classad", "enable_debug", "param", "platform", "version"),
]
__getattr__ = errors.refusing("htcondor2")
AdTypes, DaemonTypes = AdType, DaemonType
param = Parameters()
