"""The events that a user log records."""

from __future__ import annotations

from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pybatchd.common.classad import Attribute


class EventType(IntEnum):
    """HTCondor's event numbers, under the names of `htcondor2.JobEventType`."""

    SUBMIT = 0
    EXECUTE = 1
    JOB_EVICTED = 4
    JOB_TERMINATED = 5
    IMAGE_SIZE = 6
    SHADOW_EXCEPTION = 7
    JOB_ABORTED = 9
    JOB_SUSPENDED = 10
    JOB_UNSUSPENDED = 11
    JOB_HELD = 12
    JOB_RELEASED = 13
    NODE_EXECUTE = 14
    NODE_TERMINATED = 15
    POST_SCRIPT_TERMINATED = 16
    REMOTE_ERROR = 21
    JOB_DISCONNECTED = 22
    JOB_RECONNECTED = 23
    JOB_RECONNECT_FAILED = 24
    JOB_AD_INFORMATION = 28
    ATTRIBUTE_UPDATE = 33
    FILE_TRANSFER = 40


class TransferStep(IntEnum):
    """The `Type` of a FILE_TRANSFER event."""

    IN_QUEUED = 1
    IN_STARTED = 2
    IN_FINISHED = 3
    OUT_QUEUED = 4
    OUT_STARTED = 5
    OUT_FINISHED = 6


class Event(NamedTuple):
    """One fact about one job. `time` is in epoch seconds; an absent detail takes a neutral default.

    Details have the names that `htcondor2.JobEventLog` gives, except that CPU usage is in seconds:

    SUBMIT                  SubmitHost, LogNotes, UserNotes
    EXECUTE                 ExecuteHost, SlotName; CondorScratchDir, Cpus, Disk, GPUs, Memory
    JOB_EVICTED             RunRemote{User,Sys}Cpu, SentBytes, ReceivedBytes, Checkpointed, Reason, resources;
                            TerminatedAndRequeued with an ending
    JOB_TERMINATED          an ending, {Run,Total}Remote{User,Sys}Cpu, [Total]{Sent,Received}Bytes, resources
    IMAGE_SIZE              Size (KB), MemoryUsage (MB), ResidentSetSize (KB)
    SHADOW_EXCEPTION        Message, SentBytes, ReceivedBytes
    JOB_ABORTED             Reason
    JOB_SUSPENDED           NumberOfPIDs
    JOB_HELD                HoldReason, HoldReasonCode, HoldReasonSubCode
    JOB_RELEASED            Reason
    NODE_EXECUTE            Node, and those of EXECUTE
    NODE_TERMINATED         Node, and those of JOB_TERMINATED
    POST_SCRIPT_TERMINATED  an ending, DAGNodeName
    REMOTE_ERROR            Daemon, ExecuteHost, ErrorMsg, CriticalError, HoldReasonCode, HoldReasonSubCode
    JOB_DISCONNECTED        DisconnectReason, StartdName, StartdAddr
    JOB_RECONNECTED         StartdName, StartdAddr, StarterAddr
    JOB_RECONNECT_FAILED    Reason, StartdName
    JOB_AD_INFORMATION      any attributes
    ATTRIBUTE_UPDATE        Attribute; Value and PriorValue, as the text of expressions
    FILE_TRANSFER           Type (a TransferStep), Host, QueueingDelay

    An ending is TerminatedNormally with ReturnValue, or TerminatedBySignal and perhaps CoreFile.
    Resources are X, RequestX and XUsage, for Cpus, Disk, GPUs and Memory.
    """

    number: int
    cluster: int
    proc: int
    time: float
    details: dict[str, Attribute]
