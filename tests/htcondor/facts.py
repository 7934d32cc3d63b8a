"""Turns a recording into named facts, without the times, hosts and ids that differ from run to run."""

import re
from collections import Counter, defaultdict
from fnmatch import fnmatch

from .user import DAG_LOG, LOG

# Compared by value.
READ_BY_USERS = """
    JobStatus LastJobStatus JobUniverse ExitCode ExitBySignal ExitSignal ExitStatus JobPrio JobBatchName
    NumJobStarts NumJobCompletions NumHolds NumHoldsByReason NumSystemHolds TotalSuspensions HoldReason
    HoldReasonCode HoldReasonSubCode LastHoldReason LastHoldReasonCode LastHoldReasonSubCode ReleaseReason
    RemoveReason Cmd Args Arguments Iwd In Out Err UserLog RequestCpus Project MATCH_OpSys DAGNodeName
    DAGParentNodeNames DAGManNodeRetry DAG_Status DAG_NodesTotal DAG_NodesDone DAG_NodesFailed
    DAG_NodesFutile DAG_NodesQueued DAG_NodesReady DAG_NodesUnready
""".split()
# Compared by whether they exist.
WELL_KNOWN = """
    Owner User GlobalJobId QDate EnteredCurrentStatus CompletionDate JobStartDate JobCurrentStartDate
    JobCurrentStartExecutingDate JobRunCount NumShadowStarts LastMatchTime NumJobMatches RemoteHost
    LastRemoteHost RemoteWallClockTime CumulativeSlotTime CommittedTime RemoteUserCpu RemoteSysCpu
    CumulativeRemoteUserCpu CumulativeRemoteSysCpu CumulativeSuspensionTime LastSuspensionTime
    LastVacateTime ImageSize DiskUsage MemoryUsage ResidentSetSize RequestMemory RequestDisk CpusProvisioned
    MemoryProvisioned DiskProvisioned BytesSent BytesRecvd Requirements Rank DAGManJobId
""".split()

_EVENT = re.compile(r"^(\d{3}) \((\d+)\.(\d+)\.\d+\) \S+ \S+ (.*?)^\.\.\.$", re.MULTILINE | re.DOTALL)
_SIZE_UPDATE = "006"
# Each system's own account of its work: only their presence is compared.
_DIARIES = ("*.log", "*.dagman.out", "*.condor.sub", "*.lib.out", "*.lib.err", "*.metrics")
_CHANGING = [
    (r"<[\d.]+:\d+[^> ]*>?|(?<=on host: )<[\w.-]+>", "<address>"),
    (r"(?m)^\t(Cpus|Disk|Memory|GPUs|CondorScratchDir) = .*", r"\1 = N"),
    (r"(?m)^\t +(\w+(?: \(\w+\))?) +:[ \d.]*$", r"\1 : N"),
    (r"slot\d+(_\d+)?@[\w.-]+", "SLOT"),
    (r"(Schedd: |Submitter: )[\w.@-]+", r"\1HOST"),
    (r"\d+/\d+(/\d+)? +\d\d:\d\d(:\d\d)?|\d{4}-\d\d-\d\dT[\d:]{8}Z?", "DATE"),
    (r"\w{3} \w{3} +\d+ [\d:]{8} \d{4}", "DATE"),
    (r"\d+[+ ]\d\d:\d\d:\d\d", "DURATION"),
    (r"(?<=DURATION) (\w+ +\d+) +\d+\.\d\b", r" \1 SIZE"),
    (r"\d+\.\d{3}(?= +\d+ +DURATION)", "LOAD"),
    (r"\b1\d{9}\b", "EPOCH"),
    # The waiting script is alone for a moment between two sleeps.
    (r"(?<=actually suspended: )[12]\b", "1 or 2"),
    (r"\d+(?=  -  \w+ Bytes)", "N"),
    (r"\b(condor_|py)(?=(submit|hold|release|rm|q|suspend|continue|vacate|wait))", ""),
    (r"[ \t]+", " "),
    (r"(?m)^ | $", ""),
    (r"\A\n+|\n+\Z", ""),
    (r"\n\n+", "\n"),
]


def facts_of(recording):
    """A dict from a fact's name, such as `job.0 final ExitCode`, to its text."""
    names = _cluster_names(recording)
    history = [ad for ad in recording["history"] if ad["ClusterId"] in names]
    facts = _command_facts(recording) | _file_facts(recording) | _event_facts(recording, names)
    for moment, ad in [*recording["snapshots"], *(("final", ad) for ad in history)]:
        facts |= _ad_facts(f"{names[ad['ClusterId']]}.{ad['ProcId']} {moment}", ad)

    def plain(text):
        return _normalise(text, recording["folder"], recording["owner"], names)

    return {plain(name): plain(text) for name, text in facts.items()}


def _cluster_names(recording):
    """A job is called after its submit file or its node. A node's later tries get primes: A, A', A''."""
    names = {int(cluster): name for cluster, name in recording["names"].items()}
    submits = Counter()
    for ad in sorted(recording["history"], key=lambda ad: ad["ClusterId"]):
        if (node := ad.get("DAGNodeName")) and "DAGScript" not in ad and ad["ClusterId"] not in names:
            submits[node] += 1
            names[ad["ClusterId"]] = node + "'" * (submits[node] - 1)
    return names


def _command_facts(recording):
    facts = defaultdict(str)
    for words, status, output, errors in recording["commands"]:
        for part, text in {"exit": f"{status}\n", "stdout": output, "stderr": errors}.items():
            facts[f"command {' '.join(words)}: {part}"] += text
    return dict(facts)


def _file_facts(recording):
    return {
        f"file {name}": "exists" if any(fnmatch(name, diary) for diary in _DIARIES) else text
        for name, text in recording["files"].items()
    }


def _event_facts(recording, names):
    facts = defaultdict(str)
    log = "".join(recording["files"].get(name, "") for name in (LOG, DAG_LOG))
    for number, cluster, proc, text in _EVENT.findall(log):
        if number != _SIZE_UPDATE:
            job = f"{names[int(cluster)]}.{int(proc)}"
            facts[f"{job} events"] += f"{number} "
            facts[f"{job} event {number}"] += text
    return dict(facts)


def _ad_facts(prefix, ad):
    values = {name.lower(): value for name, value in ad.items() if value is not None}
    return {
        f"{prefix} {name}": str(values[name.lower()]) for name in READ_BY_USERS if name.lower() in values
    } | {f"{prefix} {name}": "exists" for name in WELL_KNOWN if name.lower() in values}


def _normalise(text, folder, owner, names):
    text = text.replace(folder, "FOLDER")
    for pattern, replacement in _CHANGING:
        text = re.sub(pattern, replacement, text)
    text = re.sub(rf"(?m)(^|by user |for |\.\d ){re.escape(owner)}\b", r"\1OWNER", text)
    cluster = r"(?:(?<=[Cc]luster )|(?<=ID: )|(?<=\.dag\+))\d+|(?<![\w.])\d+(?=\.\d\b)"
    return re.sub(cluster, lambda found: names.get(int(found[0]), found[0]), text)
