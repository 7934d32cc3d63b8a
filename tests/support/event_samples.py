"""An event of each type that a user log can hold."""

import pytest

NOW = 1_790_000_000
HOST = "<127.0.0.1:9618>"
BYTES = {"SentBytes": 12, "ReceivedBytes": 3400}
RUN_CPU = {"RunRemoteUserCpu": 90061, "RunRemoteSysCpu": 2}
TOTALS = {"TotalRemoteUserCpu": 90100, "TotalRemoteSysCpu": 5, "TotalSentBytes": 20, "TotalReceivedBytes": 1}
RESOURCES = {
    "Cpus": 2,
    "RequestCpus": 1,
    "CpusUsage": 0.75,
    "Memory": 2048,
    "RequestMemory": 2000,
    "MemoryUsage": 17,
    "Disk": 98765432109,
    "RequestDisk": 1234567890,
    "DiskUsage": 123456789,
}
EXITED = {"TerminatedNormally": True, "ReturnValue": 3}
KILLED = {"TerminatedNormally": False, "TerminatedBySignal": 9}
STARTD = {"StartdName": "slot1@node", "StartdAddr": HOST}
CODES = {"HoldReasonCode": 13, "HoldReasonSubCode": 2}
SAMPLES = [
    (0, {"SubmitHost": HOST, "LogNotes": "DAG Node: A", "UserNotes": "caf\u00e9"}),
    (0, {"SubmitHost": HOST, "UserNotes": "only mine"}),
    (1, {"ExecuteHost": HOST, "SlotName": "slot1_1@node"}),
    (4, {"TerminatedAndRequeued": False, "Checkpointed": False, "Reason": "vacated", **RUN_CPU, **BYTES}),
    (4, {"Checkpointed": True, **RESOURCES}),
    (4, {"TerminatedAndRequeued": True, "Reason": "on_exit_remove is false", **EXITED, **RESOURCES}),
    (4, {"TerminatedAndRequeued": True, "Reason": "again", **KILLED}),
    (5, {**EXITED, **RUN_CPU, **BYTES, **TOTALS, **RESOURCES}),
    (5, {**KILLED, "CoreFile": "/work/core.7"}),
    (6, {"Size": 2750, "MemoryUsage": 5, "ResidentSetSize": 4636}),
    (7, {"Message": "the starter died", **BYTES}),
    (9, {"Reason": "via pyrm (by user ann)"}),
    (10, {"NumberOfPIDs": 4}),
    (11, {}),
    (12, {"HoldReason": "in.txt is missing", **CODES}),
    (13, {"Reason": "via pyrelease (by user ann)"}),
    (14, {"Node": 1, "ExecuteHost": HOST}),
    (15, {"Node": 1, **EXITED, **RUN_CPU, **BYTES, **TOTALS}),
    (16, {**EXITED, "DAGNodeName": "S+A"}),
    (16, {**KILLED, "DAGNodeName": "B"}),
    (21, {"Daemon": "starter", "ExecuteHost": "slot1@node", "ErrorMsg": "no such file", **CODES}),
    (22, {"DisconnectReason": "the socket closed", **STARTD}),
    (23, {"StarterAddr": "<127.0.0.1:1>", **STARTD}),
    (24, {"Reason": "the lease expired", "StartdName": "slot1@node"}),
    (28, {"Owner": "ann", "RequestCpus": 2, "Ratio": 0.5, "Lucky": True}),
    (33, {"Attribute": "JobPrio", "PriorValue": "0", "Value": "3"}),
    (33, {"Attribute": "JobPrio", "Value": "3"}),
    (40, {"Type": 2, "Host": HOST, "QueueingDelay": 4}),
    (40, {"Type": 6}),
]
each_sample = pytest.mark.parametrize(("number", "details"), SAMPLES, ids=[str(n) for n, _ in SAMPLES])
