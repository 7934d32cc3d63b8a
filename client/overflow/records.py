"""A borrowing's spec and state. Both are stored as JSON in the ad of its allocator's job."""

from __future__ import annotations

import json
from enum import StrEnum
from typing import TypeVar

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.frames import ProtocolError
from pybatchd.common.protocol.records import to_record

SPEC_ATTRIBUTE = "OverflowTerms"
IS_BORROWING = f"isString({SPEC_ATTRIBUTE})"
STATE_ATTRIBUTE = "OverflowState"
# The allocator's NumJobCompletions when it last saved its state. Later exits count as a crash loop.
SAVED_RUNS_ATTRIBUTE = "OverflowSoundStart"

_Record = TypeVar("_Record")


@attrs.frozen
class Timing:
    """The OVERFLOW_* settings of the same names, in seconds."""

    interval_s: float
    slurm_interval_s: float
    command_timeout_s: float
    join_timeout_s: float
    backoff_s: float


@attrs.frozen
class AllocationSpec:
    """What `pyoverflow add` asked for. It never changes."""

    # The borrowing's unique name. Its workers are named `party-1` and so on, in Slurm and in the pool.
    party: str
    time_limit_s: int
    max_workers: int
    idle_timeout_s: float
    # The users whose jobs may run, as `name@domain`. An empty list stands for everybody.
    users: list[str]
    pace: Timing
    python: str
    sbatch_options: list[str] = attrs.Factory(list)
    # The prefix of Slurm's commands, such as `ssh login`.
    via: list[str] = attrs.Factory(list)
    start_hook: str = ""
    stop_hook: str = ""
    config: str = ""


@attrs.frozen
class WorkerSpec:
    """What a worker reads from its batch script: the borrowing's spec, and its token for joining."""

    terms: AllocationSpec
    token: str = attrs.field(repr=False)


class WorkerStage(StrEnum):
    # The worker is on record, but Slurm is not known to have it.
    SUBMITTING = "submitting"
    QUEUED = "queued"
    STARTING = "starting"
    JOINED = "joined"
    # Its job in Slurm is ending, and the pool has cut it off.
    LEAVING = "leaving"


@attrs.define
class Worker:
    name: str
    # The hash of its token. The token itself is only in the script that Slurm keeps.
    secret_hash: str
    stage: WorkerStage
    # When it reached that stage, in seconds since the epoch.
    since: float
    slurm_id: str = ""
    node: str = ""
    # Slurm's state, and its reason for that.
    detail: str = ""
    # The allocator has asked Slurm to cancel it, so its end is not a failure.
    is_unwanted: bool = False


@attrs.define
class AllocatorState:
    """All that the allocator must remember across a restart."""

    workers: list[Worker] = attrs.Factory(list)
    submitted: int = 0
    # The attributes of an empty worker's slot, as ClassAd text, and when it was seen.
    shape: dict[str, str] = attrs.Factory(dict)
    shape_seen_at: float = 0.0
    failures: int = 0
    paused_until: float = 0.0
    # The nodes on which a worker failed, and until when each is avoided.
    bad_nodes: dict[str, float] = attrs.Factory(dict)
    error: str = ""
    error_at: float = 0.0
    # Why it submits no more workers.
    reason: str = "it has yet to look at the queue"


def to_text(record: attrs.AttrsInstance) -> str:
    return json.dumps(attrs.asdict(record))


def from_text(kind: type[_Record], text: str) -> _Record:
    try:
        return to_record(kind, json.loads(text))
    except (ValueError, ProtocolError) as error:
        raise UserError(f"the borrowing's record is damaged: {error}.") from None


def read_borrowing(job: ClassAd) -> tuple[AllocationSpec, AllocatorState]:
    spec = from_text(AllocationSpec, job.string(SPEC_ATTRIBUTE))
    return spec, from_text(AllocatorState, job.string(STATE_ATTRIBUTE, "{}"))
