"""Bundles and their runs, between their controller and their executor.

A bundle is the runs, all of one owner, that a claim is handed at once. A long job is a bundle of one. Bundles
go from the schedd to the startd and on to the starter. For local and scheduler jobs they go from the schedd
straight to the starter, one run each. A claim's runs take its slot one at a time, in the order sent.

A short run is heard of only once, as a row of RunsEnded. A run is *announced* if it holds the slot for
ANNOUNCE_AFTER_S, if its bundle is recalled while it holds the slot, or if its bundle `is_announced`. Only an
announced run gets RunStarted and RunUpdate, is shown in its slot's ad, and is policed. Only an announced run
is sent StopRun, FreezeRun or DialStream. The controller recalls the bundle of any other.

The starter *breaks off* a claim's work by returning every run that still waits for its slot, in all of the
claim's bundles. It does so when a run is announced for lasting, when it is told to stop or freeze a run, on
RecallBundle, after MAX_FAILURES_IN_A_ROW, after any outcome but EXITED, when a run has waited MAX_WAIT_S,
and when it loses its controller.

Each message may be repeated without harm. On every new connection the executor first sends BundlesHere. Then
it repeats each bundle's results so far, and the RunAnnounced, RunStarted and latest RunUpdate of each live
run. The controller then repeats its orders. A newer connection from the same controller closes the older one.

The lease and the ticket belong to the bundle and not to the claim, because the schedd stores no claims, and
local jobs have none. The cluster's ad travels with each bundle, and the startd approves each anew. Both cost
little, and leave no state that could be lost or grow stale. An announced run returns all that wait behind it,
since they would otherwise wait for a job of unknown length.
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


# A run that holds its slot for this long is announced.
ANNOUNCE_AFTER_S = 0.25
# A run that has not got its slot this long after it arrived is returned, so none begins on a stale approval.
MAX_WAIT_S = 1.0
# This many exits in a row other than with code 0 break off a claim's work, so a bad machine eats no queue.
MAX_FAILURES_IN_A_ROW = 3
# The most runs that may wait for one claim's slot, in all of its bundles together.
MAX_WAITING_RUNS = 500


class JobKind(Record):
    """What the jobs of one cluster and autocluster have in common. No machine can tell them apart."""

    # On one claim the same id always comes with the same ad, so what was worked out from it can be kept.
    id: str
    ad: ClassAd


class BundledRun(Record):
    """One run of a bundle. Its job's whole ad is `ClassAd(own.stored, kind.ad)`."""

    # The run's name, which is never reused.
    run: str
    # `cluster.proc`, for logs.
    job_id: str
    # An index into the bundle's `kinds`.
    kind: int
    # ProcId, GlobalJobId, JobRunCount, the start dates, and whatever else the job has of its own.
    own: ClassAd


class StartBundle(Message, routes=_TO_EXECUTOR):
    """Hands a claim its next runs. The startd approves each kind, and refuses or passes on the whole bundle.

    It refuses by returning all of the runs, or, for a bundle without `after`, by ending the first as REFUSED
    and returning the others.
    """

    # The bundle's name, which is never reused.
    bundle: str
    kinds: list[JobKind]
    runs: list[BundledRun]
    # Without a renewal its runs are killed this long after `lease_from`, or else after it arrived.
    lease_s: float
    # If true, the jobs run in sandboxes, with files from and to the shadow. Otherwise each runs in its Iwd.
    transfer: bool
    # If true, it has one run and no `after`. That run is announced from the start, with no RunAnnounced.
    is_announced: bool = False
    # Empty for local and scheduler jobs.
    claim: str = ""
    # The claim's previous bundle, if the schedd has not heard the end of it. This one waits behind it, and is
    # returned if that one was broken off. The startd clears it if that bundle is over and was not broken off.
    after: str = ""
    # The jobs' User, `name@domain`, as the schedd vouches for it.
    user: str = ""
    # A secret that opens the files of this bundle's runs at the shadow, and no others.
    ticket: str = ""
    # The lease's start on the starter's steady clock. It is no later than the start that the schedd counts.
    lease_from: float | None = None
    # Set by the startd: the slot's Name and resources, and all it needs to find the claim after a restart.
    slot: ClassAd | None = None
    # Set by the startd: the address at which the starter shows the ticket to reach the shadow.
    schedd_address: str = ""
    # Set by the startd: the text of the jobs' .machine.ad. Text is much cheaper to pass on than an ad.
    machine_ad: str = ""

    def ad_of(self, run: BundledRun) -> ClassAd:
        return ClassAd(run.own.stored, self.kinds[run.kind].ad)


class RecallBundle(Message, routes=_TO_EXECUTOR):
    """Breaks off the work of the bundle's claim, and announces the run that holds the slot, if one does.

    The starter answers at once: afterwards each run of the bundle has ended, is returned or is announced.
    """

    bundle: str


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


class ForgetBundles(Message, routes=_TO_EXECUTOR):
    """All results of these bundles are committed, or are unwanted.

    The executor returns any run of theirs that waits and kills any that lives, and reports neither. It lists
    the bundle until no process of it is left.
    """

    bundles: list[str]
    # Set by a startd that stops before it could report them. The next starter reports them from the journal.
    keeps_journal: bool = False


class LeasesRenewed(Message, routes=_TO_EXECUTOR):
    """Answers RenewLeases with the bundles that are still wanted. Their leases now count from `sent_at`."""

    sent_at: float
    bundles: list[str]


class RenewLeases(Message, routes=_TO_CONTROLLER):
    """The starter asks for longer leases on connecting, and every third of the shortest lease."""

    # On the starter's steady clock.
    sent_at: float
    bundles: list[str]


class BundlesHere(Message, routes=_TO_CONTROLLER):
    """Lists all of this controller's bundles that are not forgotten. No other has a process left.

    A new starter also lists the bundles in its predecessor's journal, and then reports what ran of them.
    """

    bundles: list[str]
    # From the starter to the startd only: how each was started, so a new startd can rebuild its claims.
    starts: list[StartBundle] = new(list)
    # Also only to the startd: the bundles whose runs are all over. Their slots may since have been reused.
    ended: list[str] = new(list)


class RunUsage(Record):
    """What all processes of the job have used in this run."""

    user_cpu_s: float = 0.0
    system_cpu_s: float = 0.0
    memory_kib: int = 0
    peak_memory_kib: int = 0
    disk_kib: int = 0
    processes: int = 0


class RunAnnounced(Message, routes=_TO_CONTROLLER):
    """The run holds its slot, and is announced from now on. All earlier results of its claim precede this."""

    bundle: str
    run: str
    # When it got the slot, in seconds since the epoch.
    at: float


class RunStarted(Message, routes=_TO_CONTROLLER):
    """An announced run's inputs are in place and its process exists. This precedes its result."""

    run: str
    # Seconds since the epoch.
    at: float
    pid: int
    input_bytes: int = 0


class RunUpdate(Message, routes=_TO_CONTROLLER):
    """Reports an announced run's usage on every freeze and thaw, and periodically."""

    run: str
    usage: RunUsage
    frozen: bool = False
    # Counts the freezes, so that a repeat is not logged twice and a missed one still is.
    freezes: int = 0
    checkpoints: int = 0
    # The startd sets these: its policy has suspended the run, and that policy watches the person at the desk.
    is_by_policy: bool = False
    is_for_desk: bool = False


class RunOutcome(StrEnum):
    # The job ended by itself, with a code or a signal, and its outputs are delivered.
    EXITED = "exited"
    # It was ended by StopRun, whatever it then exited with.
    STOPPED = "stopped"
    # The job could not be started, or its outputs could not be delivered. The schedd holds it.
    FAILED = "failed"
    # The startd would not start it on this claim.
    REFUSED = "refused"
    # Its lease ran out, or its starter or host failed. The schedd runs the job again.
    # With a hold code, the host's disk was full, and the job is held with that code if this keeps happening.
    LOST = "lost"


class RunEnded(Record):
    """The result of a run that had its slot. No process of it is left."""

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
    # When its program started, or 0 if it never did. A new starter takes this from the journal. After a
    # reboot the journal may lack entries, so each run without a result is LOST with this set.
    started_at: float = 0.0
    input_bytes: int = 0
    # For a node of a parallel job, the time from its program's exit to this report.
    since_exit_s: float = 0.0


class RunsEnded(Message, routes=_TO_CONTROLLER):
    """Results of one bundle, in the order of its runs. Each run is in exactly one of the lists, in the end.

    The starter gathers results while runs of the claim still wait. It sends them when a bundle is over, when
    a run is announced, and otherwise within ANNOUNCE_AFTER_S. It repeats them after a reconnection, until
    ForgetBundles.
    """

    bundle: str
    ended: list[RunEnded]
    # The runs that never had the slot and never will. Nothing is wrong with their jobs.
    returned: list[str] = new(list)
