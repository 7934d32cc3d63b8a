"""One run of a job, between whoever controls it and whoever executes it.

These messages go from the schedd to the startd and on to the starter, or, for local and scheduler jobs,
straight to the starter. Each may be repeated without harm. On every new connection the executor first
sends RunsHere, then again the latest RunStarted, RunUpdate and RunEnded of each run; the controller then
repeats its StopRun and FreezeRun. A newer connection from the same controller closes the older one first.
"""

from enum import StrEnum

import attrs

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.schema import Message, Role, sent_by

_from_controller = sent_by(Role.SCHEDD, Role.STARTD)
_from_executor = sent_by(Role.STARTD, Role.STARTER)

# So a run in line begins soon after it was approved, or not at all.
MAX_PREFETCH_WAIT_S = 0.5


@_from_controller
@attrs.define
class StartRun(Message):
    # Names this run of this job, and no other, for ever.
    run: str
    # `cluster.proc`, for logs.
    job_id: str
    job: ClassAd
    # Without a renewal the run is killed this long after `lease_from`, or else after it arrived.
    lease_s: float
    # Run in a sandbox, with files from and to the shadow. Otherwise run in the job's Iwd.
    transfer: bool
    # Empty for local and scheduler jobs.
    claim: str = ""
    # Set by the startd: the slot's Name and resources, and all it needs to find the claim after a restart.
    slot: ClassAd | None = None
    # The job's User, `name@domain`, as the schedd vouches for it.
    user: str = ""
    # A secret that opens this run's files at the shadow, and no others.
    ticket: str = attrs.field(default="", repr=False)
    # Set by the startd: where the schedd takes a ticket to its shadow.
    schedd_address: str = ""
    # On the starter's steady clock, and no later than when the schedd began its own count.
    lease_from: float | None = None
    # It waits in line behind this run of the same claim, and begins if that one passes the slot on.
    after: str = ""
    # Set by the startd: the text of the job's .machine.ad. Text is much cheaper to pass on than an ad.
    machine_ad: str = attrs.field(default="", repr=False)


@_from_controller
@attrs.define
class WithdrawRun(Message):
    """Return the run if it still waits in line. Otherwise leave it alone."""

    run: str


class StopCause(StrEnum):
    """Picks the soft signal: KillSig, or HoldKillSig or RemoveKillSig where the job has them."""

    # The only cause after which ON_EXIT_OR_EVICT output is saved.
    VACATE = "vacate"
    HOLD = "hold"
    REMOVE = "remove"


@_from_controller
@attrs.define
class StopRun(Message):
    """Thaw, send the soft signal, and kill after `grace_s` (at once for 0). A repeat can only shorten it."""

    run: str
    cause: StopCause
    grace_s: float
    # Comes back in RunEnded.
    reason: str


@_from_controller
@attrs.define
class FreezeRun(Message):
    """From the schedd this is a user's command, which the machine's CONTINUE does not undo."""

    run: str
    frozen: bool


@_from_controller
@attrs.define
class ForgetRuns(Message):
    """Their results are committed, or unwanted."""

    runs: list[str]


@_from_controller
@attrs.define
class LeasesRenewed(Message):
    """Answers RenewLeases with the runs that are still wanted. Their leases now count from `sent_at`."""

    sent_at: float
    runs: list[str]


@_from_controller
@attrs.define
class ReadOutput(Message):
    """Part of a file in the run's sandbox. Answered by one OutputRead."""

    run: str
    # Comes back in the answer.
    request: int
    # "stdout", "stderr", or the name of a file in the sandbox.
    name: str
    # Negative counts from the end.
    offset: int
    max_bytes: int


@_from_controller
@attrs.define
class WriteInput(Message):
    """Part of the standard input of a job with InputFromClient, which is how pyrun passes its own on.

    It is answered by one OutputRead, whose offset says how much input the job's process has been given.
    A part with any other offset is dropped, so a repeat does no harm.
    """

    run: str
    request: int
    offset: int
    data: bytes
    # The input ends after this part.
    is_last: bool


@sent_by(Role.SCHEDD, Role.STARTD, Role.STARTER)
@attrs.define
class OutputRead(Message):
    run: str
    request: int
    data: bytes = b""
    # Where the next read starts.
    offset: int = 0
    problem: str = ""
    # The job's processes had ended before this read, so the file will not grow any more.
    is_final: bool = False


@_from_executor
@attrs.define
class RenewLeases(Message):
    """The starter sends it on connecting and every third of the shortest lease."""

    # On the starter's steady clock.
    sent_at: float
    runs: list[str]


@_from_executor
@attrs.define
class RunsHere(Message):
    """All of this controller's runs that are not forgotten. Any other is gone, processes and all."""

    runs: list[str]
    # From the starter to the startd only: how each was started, so a new startd can rebuild its claims.
    starts: list[StartRun] = attrs.Factory(list)
    # Likewise: those that have ended, whose slots may since have gone to another starter's runs.
    ended: list[str] = attrs.Factory(list)


@attrs.define
class RunUsage:
    """Of the job's whole tree, in this run."""

    user_cpu_s: float = 0.0
    system_cpu_s: float = 0.0
    memory_kib: int = 0
    peak_memory_kib: int = 0
    disk_kib: int = 0
    processes: int = 0


@_from_executor
@attrs.define
class RunStarted(Message):
    """The inputs are in place and the process exists. Always sent before the RunEnded of such a run."""

    run: str
    # Seconds since the epoch.
    at: float
    pid: int
    input_bytes: int = 0


@_from_executor
@attrs.define
class RunUpdate(Message):
    """Sent on every freeze and thaw, and now and then for a run that lasts."""

    run: str
    usage: RunUsage
    frozen: bool = False
    # Counts the freezes, so that a repeat is not logged twice and a missed one still is.
    freezes: int = 0
    checkpoints: int = 0


class RunOutcome(StrEnum):
    # The job ended by itself, with a code or a signal, and its outputs are delivered.
    EXITED = "exited"
    # It was ended by StopRun, whatever it then exited with.
    STOPPED = "stopped"
    # It cannot run or be delivered as it is: hold it.
    FAILED = "failed"
    # The startd would not start it on this claim.
    REFUSED = "refused"
    # It was in line and never began. Nothing is wrong with the job or the claim.
    RETURNED = "returned"
    # Its lease ran out, or its starter or host failed it: run it again.
    # With a hold code, the host's disk was full, and the job is held with that code if this keeps happening.
    LOST = "lost"


@_from_executor
@attrs.define
class RunEnded(Message):
    """No process of the run is left. The starter repeats this until ForgetRuns."""

    run: str
    outcome: RunOutcome
    at: float
    usage: RunUsage = attrs.Factory(RunUsage)
    exit_code: int | None = None
    exit_signal: int | None = None
    reason: str = ""
    hold_code: int = 0
    hold_subcode: int = 0
    output_bytes: int = 0
    # The last lines of its standard error, unless it succeeded.
    stderr_tail: str = ""
    # The folders that the job made in its sandbox and that were not transferred back.
    folders_left_behind: list[str] = attrs.Factory(list)

    @property
    def passes_slot_on(self) -> bool:
        """After anything but a plain success, the daemons get to decide what runs next."""
        return self.outcome is RunOutcome.EXITED and self.exit_code == 0
