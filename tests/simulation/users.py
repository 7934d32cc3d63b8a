"""Modelled users. Each script yields requests, and is sent each reply, or None if the connection broke."""

import math

from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.job.codes import HoldCode, Universe
from pybatchd.common.job.nodes import format_differences
from pybatchd.common.protocol.messages import queue
from pybatchd.common.protocol.messages.queue import Action, Selection
from pybatchd.common.protocol.messages.templates import Macro, Template
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.events import Connected, Disconnected, Send
from simulation.batch_auditor import row_of
from simulation.dags import Flow
from simulation.network import Process

ACCOUNTS = ("alice", "bob", "carol")
HOPELESS = "SimHopeless"
_RETRY_S = 1.0

# Each trait comes with the probability that a job has it.
_HARMLESS_TRAITS = (
    (0.3, {"ConcurrencyLimits": "licence"}),
    (0.4, {"ShouldTransferFiles": "YES"}),
    (0.15, {"RequestCpus": 2}),
    (0.25, {"SimFailureRate": 0.5}),
    (0.2, {"SimIgnoresSignals": True}),
    (0.2, {"IsUrgent": True}),
    (0.1, {"JobMaxRunning": 2}),
)
_TROUBLESOME_TRAITS = (
    (0.07, {"SimMayNotStart": True}),
    (0.1, {"OnExitRemove": Expr("ExitCode =?= 0")}),
    (0.1, {"JobMaxRetries": 2, "OnExitRemove": Expr("NumJobCompletions > JobMaxRetries || ExitCode =?= 0")}),
    (0.07, {"SimMemory": 100, "RetryRequestMemory": Expr("{80, 128}")}),
    (0.1, {"OnExitHold": Expr("ExitCode =!= 0"), "PeriodicRelease": Expr("NumHolds < 3")}),
    (0.1, {"PeriodicHold": Expr("Missing > 1"), "PeriodicVacate": Expr('"text"')}),
    (
        0.15,
        {
            "LeaveJobInQueue": Expr("JobStatus == 4"),
            "PeriodicRemove": Expr("IsCollected && (JobStatus == 4 || JobStatus == 5)"),
        },
    ),
)
# A larger cluster comes as a template.
_MOST_EXPANDED = 3
_LARGE_CLUSTER_TRAITS = (
    {},
    {},
    {"JobMaterializeLimit": 2},
    {"JobMaterializeMaxIdle": 1},
    {"Rank": Expr("ProcId")},
    {"Rank": Expr("ProcId"), "JobMaterializeMaxIdle": 2},
    {"SubmitEventNotes": Expr("Arguments")},
)


class Command(Process):
    role = Role.CLIENT
    wake_at = math.inf

    def __init__(self, host, account, daemon, script):
        super().__init__(host, f"{account}-{next(host.world.numbers)}")
        self.account, self._script = account, script
        self._request = next(script)
        self.stay_linked(daemon)

    def step(self, events, now):
        for event in events:
            if isinstance(event, Disconnected):
                self._go_on(None)
                return []
            if not isinstance(event, Connected):
                self._go_on(event.message)
        return [Send(events[-1].peer, self._request)] if events and self.is_alive else []

    def _go_on(self, answer):
        try:
            self._request = self._script.send(answer)
        except StopIteration:
            self.die()


def run_command(host, account, daemon, script):
    if host.is_up:
        Command(host, account, daemon, script)
    else:
        host.world.after(_RETRY_S, run_command, host, account, daemon, script)


def ask_once(request):
    yield request


def draw_habits(world):
    """Decide how common each trait of a job is in this pool."""
    traits = _HARMLESS_TRAITS + (() if world.is_gentle else _TROUBLESOME_TRAITS)
    world.traits = [(probability * world.chance.choice([0.2, 1, 3]), trait) for probability, trait in traits]
    world.shortest_job_s = world.chance.choice([0.02, 0.02, 10])


def describe_job(world):
    ad = {
        "JobUniverse": (Universe.LOCAL if world.happens(0.1) else Universe.VANILLA).value,
        "Requirements": True,
        "RequestCpus": 1,
        "RequestMemory": 64,
        "SimSeconds": world.span(world.shortest_job_s, 30),
    }
    for probability, trait in world.traits:
        if world.happens(probability):
            ad |= trait
    return ad


def describe_work(world):
    """Return the ad of a random cluster, and its size."""
    if world.happens(0.25):
        return Flow(world, lambda: describe_job(world)).manager_ad(), 1
    if world.happens(0.07):
        hopeless = {"Requirements": Expr('1 / "text"'), "JobUniverse": Universe.VANILLA.value, HOPELESS: True}
        return describe_job(world) | hopeless, 1
    if world.happens(0.25):
        return describe_parallel_job(world), 1
    if world.happens(0.25):
        return describe_job(world) | world.chance.choice(_LARGE_CLUSTER_TRAITS), world.chance.randint(4, 9)
    return describe_job(world), world.chance.randint(1, _MOST_EXPANDED)


def describe_parallel_job(world):
    """Return the ad of a job with unlike nodes. It fits the pool, whatever slots its hosts have."""
    count = world.chance.randint(2, world.execute_hosts[0].cpus + 2 * len(world.execute_hosts[1:]))
    ad = describe_job(world) | {"RequestCpus": 1}
    if count > world.licences:
        ad.pop("ConcurrencyLimits", None)
    if "SimFailureRate" in ad:
        ad["SimFailureRate"] /= count
    if world.happens(0.5):
        ad["ParallelShutdownPolicy"] = "WAIT_FOR_ALL"
    others = [
        {"SimSeconds": world.span(world.shortest_job_s, 30), "RequestMemory": world.chance.choice([64, 70])}
        for _ in range(count - 1)
    ]
    return ad | parallel_attributes([{}, *others])


def parallel_attributes(nodes):
    differences = format_differences(nodes)
    return {"JobUniverse": Universe.PARALLEL.value, "MaxHosts": len(nodes), "NodeAttributes": differences}


def describe_burst(world):
    """Return the ad and size of a cluster of many tiny jobs, of which a few fail or take long."""
    ad = describe_job(world) | {
        "JobUniverse": Universe.VANILLA.value,
        "SimSeconds": world.span(0.002, 0.05),
        "SimFailureRate": world.chance.choice([0, 0.1]),
        "SimStragglerRate": world.chance.choice([0, 0.1]),
    }
    if world.happens(0.8):
        ad.pop("ConcurrencyLimits", None)
    if world.happens(0.3):
        ad |= world.chance.choice(_LARGE_CLUSTER_TRAITS)
    return ad, world.chance.randint(12, 30)


def submit(host, account, ad, size):
    """As `pysubmit` does, it repeats a submit under one key until it has an answer."""
    key = f"key-{next(host.world.numbers)}"
    ad = ClassAd(ad | {"Iwd": f"/home/{account}", "UserLog": "job.log"})
    while not isinstance(answer := (yield from _try_submit(key, ad, size)), queue.Submitted):
        if answer is not None:
            host.world.tell(account, f"is refused by {host}: {answer.problem}")
            return
    host.world.auditor.acknowledged(host, answer)


def _try_submit(key, ad, size):
    answer = yield queue.ReserveClusters(1)
    if not isinstance(answer, queue.ClustersReserved):
        return answer
    new = queue.NewCluster(answer.first, ad, [ClassAd() for _ in range(size)])
    if size > _MOST_EXPANDED:
        macros = [Macro("shell", "work $(Process)", "job.sub", 1)]
        new.procs[1:] = []
        new.templates = [
            Template(1, size - 1, varying=["arguments"], macros=macros, repeats=size, items=[""], cwd="/")
        ]
    return (yield queue.Submit(key, [new]))


def follow_up(world):
    """A user reruns a job, which the schedd refuses unless it has ended, or submits jobs to run after it."""
    jobs = [
        job for job in world.auditor.jobs.values() if not (job.parent or {"SimDag", HOPELESS} & {*job.ad})
    ]
    if not jobs:
        return
    job = world.chance.choice([each for each in jobs if each.is_finished and world.happens(0.5)] or jobs)
    cluster, proc = row_of(job).split(".")
    if world.happens(0.5):
        ad, size = describe_job(world) | {"RerunOfCluster": int(cluster), "RerunOfProc": int(proc)}, 1
    else:
        ad = describe_job(world) | {world.chance.choice(["JobAfter", "JobAfterAny"]): cluster}
        size = world.chance.choice([1, 5])
    world.tell(job.owner, f"submits {size} to {job.host}: {ad}")
    run_command(job.host, job.owner, "schedd", submit(job.host, job.owner, ad, size))


def meddle(world, job):
    """The job's owner does something to it, or to its cluster."""
    target = job.id if world.happens(0.6) else job.id.partition(".")[0]
    actions = world.chance.choice(
        [
            [Action.HOLD],
            [Action.HOLD, Action.RELEASE],
            [Action.RELEASE],
            [Action.REMOVE],
            [Action.REMOVE, Action.REMOVE],
            [Action.REMOVE, Action.FORCE_REMOVE],
            [Action.SUSPEND],
            [Action.SUSPEND, Action.CONTINUE],
            [Action.VACATE],
            [Action.VACATE_FAST],
            [Action.VACATE_FORCE],
            [],
            [],
        ]
    )
    yield from act(world, job, target, actions) if actions else edit(world, job, target)


def act(world, job, target, actions):
    for action in actions:
        if action is Action.VACATE_FORCE:
            world.auditor.forced(job.host, target)
        world.tell(job.owner, f"asks {job.host} to {action} {target}")
        if isinstance(answer := (yield queue.ActOnJobs(action, Selection([target]))), queue.Acted):
            world.auditor.acted(job, action, answer)


def edit(world, job, target):
    changes = ClassAd({"IsCollected": world.happens(0.7), "RequestMemory": world.chance.choice([64, 96])})
    changes["Environment"] = version = f"EDIT={next(world.numbers)}"
    world.tell(job.owner, f"edits {target} on {job.host}: {changes.own()}")
    answer = yield queue.EditJobs(Selection([target]), changes, priority_step=1)
    if isinstance(answer, queue.Acted):
        world.auditor.edited(job, version, answer)


def tidy_up(removes_hopeless):
    """After the storm, release and continue the jobs that users have stopped, as an administrator would."""
    awaits_in_vain = f"JobStatus == 5 && HoldReasonCode == {HoldCode.AWAITED_CLUSTER_FAILED.value}"
    yield queue.ActOnJobs(Action.REMOVE, Selection(constraint=awaits_in_vain))
    yield queue.ActOnJobs(Action.RELEASE, Selection(constraint="JobStatus == 5"))
    yield queue.ActOnJobs(Action.CONTINUE, Selection(constraint="JobStatus == 2 || JobStatus == 7"))
    yield queue.EditJobs(Selection(constraint="JobStatus == 4"), ClassAd({"IsCollected": True}))
    if removes_hopeless:
        yield queue.ActOnJobs(Action.REMOVE, Selection(constraint=HOPELESS))
