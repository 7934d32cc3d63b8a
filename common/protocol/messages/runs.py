"""The messages about one run of a job, between its controller and its executor.

They go from the schedd to the startd and on to the starter. For local and scheduler jobs, they go from the
schedd straight to the starter. Each may be repeated without harm. On every new connection the executor first
sends RunsHere, and then the latest RunStarted, RunUpdate and RunEnded of each run. The controller then
repeats its StopRun and FreezeRun. A newer connection from the same controller closes the older one first.
"""

from enum import StrEnum

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.records import Record, new
from pybatchd.common.protocol.roles import Right, Role, Route
from pybatchd.common.protocol.schema import Message

_TO_EXECUTOR = [
    Route(Role.SCHEDD, Role.STARTD, Right.DAEMON),
    Route(Role.STARTD, Role.STARTER, Right.LOCAL),
    Route(Role.SCHEDD, Role.STARTER, Right.LOCAL),
]
_TO_CONTROLLER = [Route(receiver, sender, right) for sender, receiver, right in _TO_EXECUTOR]


# A prefetched run is returned after waiting this long, so that none begins on a stale approval.
MAX_PREFETCH_WAIT_S = 0.5


class StartRun(Message, routes=_TO_EXECUTOR):
    """Starts a run, or queues it on its claim if it is prefetched."""

    # The run's name, which is never reused.
    run: str
    # `cluster.proc`, for logs.
    job_id: str
    job: ClassAd
    # Without a renewal the run is killed this long after `lease_from`, or else after it arrived.
    lease_s: float
    # If true, the job runs in a sandbox, with files from and to the shadow. Otherwise it runs in its Iwd.
    transfer: bool
    # Empty for local and scheduler jobs.
    claim: str = ""
    # Set by the startd: the slot's Name and resources, and all it needs to find the claim after a restart.
    slot: ClassAd | None = None
    # The job's User, `name@domain`, as the schedd vouches for it.
    user: str = ""
    # A secret that opens this run's files at the shadow, and no others.
    ticket: str = ""
    # Set by the startd: the address at which the starter shows the ticket to reach the shadow.
    schedd_address: str = ""
    # The lease's start on the starter's steady clock. It is no later than the start that the schedd counts.
    lease_from: float | None = None
    # For a prefetched run: the run of the same claim that it follows, if that one `passes_slot_on`.
    after: str = ""
    # Set by the startd: the text of the job's .machine.ad. Text is much cheaper to pass on than an ad.
    machine_ad: str = ""


class WithdrawRun(Message, routes=_TO_EXECUTOR):
    """Returns a prefetched run that has not begun. A run that has begun is left alone."""

    run: str


class StopCause(StrEnum):
    """Selects the soft signal: KillSig, or HoldKillSig or RemoveKillSig if the job has them."""

    # The only cause after which ON_EXIT_OR_EVICT output is saved.
    VACATE = "vacate"
    HOLD = "hold"
    REMOVE = "remove"


class StopRun(Message, routes=_TO_EXECUTOR):
    """Thaws the job, sends its soft signal, and kills it after `grace_s`. A repeat can only shorten that."""

    run: str
    cause: StopCause
    grace_s: float
    # RunEnded repeats this.
    reason: str


class FreezeRun(Message, routes=_TO_EXECUTOR):
    """Suspends or resumes a run. If the schedd suspends it, the machine's CONTINUE does not resume it."""

    run: str
    frozen: bool


class ForgetRuns(Message, routes=_TO_EXECUTOR):
    """The results of these runs are committed or unwanted, so the executor need not keep them."""

    runs: list[str]


class LeasesRenewed(Message, routes=_TO_EXECUTOR):
    """Answers RenewLeases with the runs that are still wanted. Their leases now count from `sent_at`."""

    sent_at: float
    runs: list[str]


class ReadOutput(Message, routes=_TO_EXECUTOR):
    """Asks for part of a file in the run's sandbox. It is answered by one OutputRead."""

    run: str
    # The OutputRead repeats this.
    request: int
    # "stdout", "stderr", or the name of a file in the sandbox.
    name: str
    # A negative offset counts from the end of the file.
    offset: int
    max_bytes: int


class WriteInput(Message, routes=_TO_EXECUTOR):
    """Carries part of the standard input of a job with InputFromClient, as `pyrun` submits.

    It is answered by one OutputRead, whose offset says how much input the job's process has been given.
    A part with any other offset is dropped, so a repeat does no harm.
    """

    run: str
    request: int
    offset: int
    data: bytes
    # The input ends after this part.
    is_last: bool


class RenewLeases(Message, routes=_TO_CONTROLLER):
    """The starter asks for longer leases on connecting, and every third of the shortest lease."""

    # On the starter's steady clock.
    sent_at: float
    runs: list[str]


class RunsHere(Message, routes=_TO_CONTROLLER):
    """Lists all of this controller's runs that are not forgotten. Any other run has no process left."""

    runs: list[str]
    # From the starter to the startd only: how each was started, so a new startd can rebuild its claims.
    starts: list[StartRun] = new(list)
    # Also only to the startd: the runs that have ended, whose slots may since have been reused.
    ended: list[str] = new(list)


class RunUsage(Record):
    """What all processes of the job have used in this run."""

    user_cpu_s: float = 0.0
    system_cpu_s: float = 0.0
    memory_kib: int = 0
    peak_memory_kib: int = 0
    disk_kib: int = 0
    processes: int = 0


class RunStarted(Message, routes=_TO_CONTROLLER):
    """The inputs are in place and the process exists. If a run starts, this precedes its RunEnded."""

    run: str
    # Seconds since the epoch.
    at: float
    pid: int
    input_bytes: int = 0


class RunUpdate(Message, routes=_TO_CONTROLLER):
    """Reports a run's usage on every freeze and thaw, and periodically."""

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
    # The job could not be started, or its outputs could not be delivered. The schedd holds it.
    FAILED = "failed"
    # The startd would not start it on this claim.
    REFUSED = "refused"
    # It was prefetched and never began. Nothing is wrong with the job or the claim.
    RETURNED = "returned"
    # Its lease ran out, or its starter or host failed. The schedd runs the job again.
    # With a hold code, the host's disk was full, and the job is held with that code if this keeps happening.
    LOST = "lost"


class RunEnded(Message, routes=_TO_CONTROLLER):
    """No process of the run is left. The starter repeats this until ForgetRuns."""

    run: str
    outcome: RunOutcome
    at: float
    usage: RunUsage = new(RunUsage)
    exit_code: int | None = None
    exit_signal: int | None = None
    reason: str = ""
    hold_code: int = 0
    hold_subcode: int = 0
    output_bytes: int = 0
    # The last lines of its standard error, unless it succeeded.
    stderr_tail: str = ""
    # The folders that the job made in its sandbox and that were not transferred back.
    folders_left_behind: list[str] = new(list)

    @property
    def passes_slot_on(self) -> bool:
        """Whether the next prefetched run may begin. After a failure, the daemons decide what runs next."""
        return self.outcome is RunOutcome.EXITED and self.exit_code == 0
