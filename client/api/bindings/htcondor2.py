"""The names of HTCondor's `htcondor2`."""

from pybatchd.api.bindings import classad2 as classad
from pybatchd.api.bindings import errors
from pybatchd.api.bindings.enums import AdType, DaemonType, JobAction, JobEventType, JobStatus
from pybatchd.api.bindings.errors import HTCondorException, enable_debug
from pybatchd.api.bindings.event_log import JobEvent, JobEventLog
from pybatchd.api.bindings.pool_facts import Collector, Parameters
from pybatchd.api.bindings.schedd import Schedd
from pybatchd.api.bindings.submits import Submit, SubmitResult
from pybatchd.common.pool.version import condor_platform as platform
from pybatchd.common.pool.version import condor_version as version

__all__ = [
    "AdType",
    "AdTypes",
    "Collector",
    "DaemonType",
    "DaemonTypes",
    "HTCondorException",
    "JobAction",
    "JobEvent",
    "JobEventLog",
    "JobEventType",
    "JobStatus",
    "Schedd",
    "Submit",
    "SubmitResult",
    "classad",
    "enable_debug",
    "param",
    "platform",
    "version",
]
__getattr__ = errors.refusing("htcondor2")
AdTypes, DaemonTypes = AdType, DaemonType
param = Parameters()
