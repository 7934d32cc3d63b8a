"""The allocator's decisions, on a made-up clock and without Slurm."""

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.protocol.messages.explain import Explanation
from pybatchd.overflow import offer
from pybatchd.overflow.core import (
    AVOID_NODE_S,
    SHAPE_LIFETIME_S,
    UNUSED_PATIENCE_S,
    Allocator,
    Cancel,
    Phase,
    SlurmJob,
)
from pybatchd.overflow.demand import Autocluster, Demand, assess, grouped, shape_of, slot_from
from pybatchd.overflow.records import AllocationSpec, AllocatorState, Timing, WorkerStage, from_text, to_text
from pybatchd.overflow.sbatch_options import excluded_nodes, refuse_conflicts
from pybatchd.overflow.slurm import parse_time

SPEC = AllocationSpec("p", 3600, 4, 300.0, ["ann@lab"], Timing(5.0, 30.0, 60.0, 900.0, 15.0), "python3")
MANY, NONE = Demand(100, ""), Demand(0, "no job is idle")


def slot(free_cpus=8, **attributes):
    size = {"TotalSlotCpus": 8, "TotalSlotMemory": 8000, "TotalSlotDisk": 10**6}
    left = {"Cpus": free_cpus, "Memory": 8000, "Disk": 10**6, "NumDynamicSlots": 8 - free_cpus}
    start = Expr(offer.finishes_within("MY.OverflowRetiresAt - time()"))
    policy = {"Requirements": Expr("START"), "Start": start, "OverflowRetiresAt": 3300}
    return ClassAd({"Machine": "p-1", **size, **left, **policy, **attributes})


def jobs(size, cause="busy", **attributes):
    ad = ClassAd({"Requirements": True, "RequestCpus": 1, "RequestMemory": 100, **attributes})
    return Autocluster(ad, "1.0", size, Explanation("1.0", cause, f"the pool's word for {cause}"))


def wanted(*groups, present=(), now=0):
    return assess(list(groups), list(present), slot_from(shape_of(slot(free_cpus=1))), SPEC, now)


class Cluster:
    """Plays the parts of Slurm and of the allocator's process."""

    def __init__(self, spec=SPEC):
        self.core = Allocator(spec, AllocatorState())
        self.jobs = {}
        self.now = 1000.0

    def look(self, demand=MANY, after_s=0):
        """Returns the names that were submitted."""
        self.now += after_s
        strays, self.departures = self.core.on_listing(list(self.jobs.values()), self.now)
        count, surplus = self.core.on_demand(demand, self.now)
        self.cancels = strays + surplus
        for name, only_if_queued in self.cancels:
            if not only_if_queued or self.jobs[name].phase is Phase.WAITING:
                self.move(name, Phase.ENDED)
        workers = [self.core.add_worker("hash", self.now) for _ in range(count)]
        for worker in workers:
            assert worker.name not in self.jobs
            self.jobs[worker.name] = SlurmJob("1", worker.name, Phase.WAITING)
            self.core.on_submitted(worker, "1", self.now)
        self.core.validate()
        return [worker.name for worker in workers]

    def move(self, name, phase, node=""):
        self.jobs[name] = SlurmJob("1", name, phase, node, phase.name)

    def join(self, name):
        self.move(name, Phase.RUNNING, "n1")
        self.core.on_joined([name], self.now)
        self.core.on_slots(
            [slot(Machine=each) for each in self.jobs if self.jobs[each].node == "n1"], self.now
        )

    def crash(self):
        self.core = Allocator(self.core.spec, from_text(AllocatorState, to_text(self.core.state)))


@pytest.fixture
def cluster():
    return Cluster()


@pytest.fixture
def full(cluster):
    """Worker p-1 is in the pool, and p-2 to p-4 are in Slurm's queue."""
    assert cluster.look() == ["p-1"]
    assert cluster.look(after_s=500) == [] and "waits for one to join" in cluster.core.state.reason
    cluster.move("p-1", Phase.RUNNING)
    cluster.core.on_joined(["p-1"], cluster.now)
    assert cluster.look() == []
    cluster.join("p-1")
    assert cluster.look() == ["p-2", "p-3", "p-4"]
    return cluster


def test_the_scarcest_resource_decides_how_many_workers_jobs_need():
    assert wanted(jobs(8)).workers == 1
    assert wanted(jobs(9)).workers == 2
    assert wanted(jobs(9, RequestMemory=3000)).workers == 5
    assert wanted(jobs(3, RequestCpus=5), jobs(4)).workers == 4
    assert wanted(jobs(1000, ConcurrencyLimits="licence")).workers == 1


@pytest.mark.parametrize(
    ("group", "reason"),
    [
        (jobs(2, RequestCpus=9), "2 idle jobs would not match a worker, which has 8 CPUs, 8000 MB"),
        (jobs(1, Requirements=Expr('TARGET.Machine == "lab1"')), "1 idle job would not match"),
        (jobs(1, AllowedJobDuration=3291), "longer than a worker's 3290 s"),
        (jobs(1, EstimatedRuntime=4000, AllowedJobDuration=60), "longer than"),
        (jobs(1, "limit"), "another reason: the pool's word for limit"),
        (jobs(1, "quota"), "the pool's word for quota"),
        (jobs(1, "start_time"), "the pool's word for start_time"),
        (jobs(1, "matched"), "room already"),
    ],
)
def test_jobs_that_a_worker_would_not_help_get_a_reason_and_no_worker(group, reason):
    demand = wanted(group)
    assert demand.workers == 0 and reason in demand.reason


def test_a_job_that_outlasts_the_present_workers_gets_a_fresh_one():
    job = jobs(1, EstimatedRuntime=600, AllowedJobDuration=86400)
    assert wanted(job, present=[slot(4)], now=2700).workers == 0
    assert wanted(job, present=[slot(4)], now=2701).workers == 1


def test_a_job_that_a_worker_cut_short_goes_only_where_it_gets_more_time():
    def evicted(ran_s, host="slot1_1@overflow-0123abcd-1", **attributes):
        return jobs(1, NumVacates=1, LastRemoteHost=host, LastRemoteWallClockTime=ran_s, **attributes)

    assert wanted(evicted(600), present=[slot(4)], now=2600).workers == 0
    assert wanted(evicted(600), present=[slot(4)], now=2700).workers == 1
    demand = wanted(evicted(3280, EstimatedRuntime=60), present=[slot(4)])
    assert (demand.workers, "would start over" in demand.reason) == (0, True)
    for goes_on in ({"NumCkpts": 2}, {"WhenToTransferOutput": "ON_EXIT_OR_EVICT"}, {"host": "slot1@desk"}):
        assert wanted(evicted(3280, **goes_on)).workers == 1


def test_one_worker_is_tried_while_the_size_of_workers_is_unknown():
    assert assess([jobs(500, RequestCpus=99)], [], None, SPEC, 0).workers == 1
    assert assess([], [], None, SPEC, 0) == Demand(0, "no job of ann@lab is idle")


def test_jobs_are_grouped_by_all_but_their_ids():
    ads = [ClassAd({"ClusterId": 3, "ProcId": proc, "RequestCpus": 1 + proc // 3}) for proc in range(4)]
    assert [(group.last_job, group.size) for group in grouped(ads)] == [("3.2", 3), ("3.3", 1)]


def test_a_worker_that_is_ending_counts_against_the_limit_but_is_cut_off_at_once(full):
    full.move("p-1", Phase.ENDING)
    assert full.look() == [] and full.core.state.reason == "it has its limit of 4"
    assert "p-1" not in full.core.guests()
    full.move("p-1", Phase.ENDED)
    assert full.look() == ["p-5"] and full.core.state.failures == 0


def test_the_youngest_queued_workers_are_cancelled_but_not_for_a_short_lull(full):
    for demand, after_s in ((NONE, 0), (NONE, 29), (MANY, 1), (Demand(1, ""), 1)):
        full.look(demand, after_s)
        assert full.cancels == []
    full.look(Demand(1, ""), after_s=30)
    assert full.cancels == [Cancel("p-3", True), Cancel("p-4", True)]
    full.look(Demand(1, ""))
    assert list(full.core.guests()) == ["p-1", "p-2"] and full.core.state.failures == 0


def test_failures_double_the_pause_up_to_a_ceiling_and_a_success_ends_it(cluster):
    pauses = []
    (name,) = cluster.look()
    for _ in range(9):
        cluster.move(name, Phase.FAILED, "n7")
        assert cluster.look() == [] and "backing off" in cluster.core.state.reason
        assert cluster.departures[0].failure == "Slurm's job 1 on n7 ended as FAILED before it joined"
        pauses.append(cluster.core.state.paused_until - cluster.now)
        assert cluster.look(after_s=pauses[-1] - 1) == []
        (name,) = cluster.look(after_s=1)
    assert pauses == [15, 30, 60, 120, 240, 480, 960, 960, 960]
    cluster.join(name)
    assert len(cluster.look()) == 3
    assert cluster.core.nodes_to_avoid(cluster.now) == ["n7"]
    assert cluster.core.nodes_to_avoid(cluster.now + AVOID_NODE_S) == []


def test_workers_that_fail_together_count_as_one_failure(full):
    for name in ("p-2", "p-3", "p-4"):
        full.move(name, Phase.FAILED, "n7")
    full.look()
    assert full.core.state.failures == 1 and full.look(after_s=15) == ["p-5"]


def test_a_worker_that_never_joins_is_cancelled_and_its_node_avoided(cluster):
    cluster.look()
    cluster.move("p-1", Phase.RUNNING, "n7")
    for after_s, cancels in ((5000, []), (899, []), (1, [Cancel("p-1")])):
        cluster.look(after_s=after_s)
        assert cluster.cancels == cancels
    assert cluster.core.state.error == "Slurm's job 1 on n7 did not join within 900 s"
    assert cluster.look(after_s=15) == ["p-2"] and cluster.core.nodes_to_avoid(cluster.now) == ["n7"]


def test_a_worker_that_takes_none_of_the_jobs_that_fit_it_is_replaced(full):
    demand = wanted(jobs(50, "rested"), present=[slot(Requirements=False)])
    assert demand.unused == {"p-1"} and wanted(jobs(50, "limit"), present=[slot()]).unused == set()
    for each, after_s in (
        (demand, 0),
        (MANY, 1),
        (demand, UNUSED_PATIENCE_S),
        (demand, UNUSED_PATIENCE_S - 1),
    ):
        full.look(each, after_s)
        assert "p-1" in full.core.guests()
    full.look(demand, after_s=1)
    full.look(demand)
    assert full.cancels == [Cancel("p-1")] and full.core.nodes_to_avoid(full.now) == ["n1"]


def test_a_size_learned_from_a_small_node_is_not_kept_for_ever(cluster):
    cluster.core.on_slots([slot(TotalSlotCpus=2)], 0)
    cluster.core.on_slots([slot(TotalSlotCpus=2), slot(free_cpus=0)], 1)
    assert cluster.core.shape()["Cpus"] == 8
    cluster.core.on_slots([], 1 + SHAPE_LIFETIME_S)
    assert cluster.core.shape() is None


def test_a_workers_size_is_not_forgotten_while_workers_wait_in_a_long_queue(full):
    full.move("p-1", Phase.ENDED)
    full.look()
    full.core.on_slots([], full.now + 10 * SHAPE_LIFETIME_S)
    assert full.core.shape()["Cpus"] == 8


def test_a_submission_in_doubt_keeps_its_place_and_is_cancelled_if_it_arrives_too_late(cluster):
    cluster.core.add_worker("hash", cluster.now)
    cluster.crash()
    assert cluster.look(after_s=59) == []
    assert cluster.look(after_s=1) == ["p-2"]
    cluster.move("p-1", Phase.WAITING)
    cluster.look()
    assert cluster.cancels == [Cancel("p-1")]


def test_a_requeued_worker_is_cancelled_since_its_token_is_spent(full):
    assert full.core.guests() == {"p-1": "", "p-2": "hash", "p-3": "hash", "p-4": "hash"}
    full.move("p-1", Phase.WAITING)
    full.look()
    assert full.cancels == [Cancel("p-1")]


STEPS = st.tuples(
    st.sampled_from(["start", "join", "end", "fail", "vanish", "crash", "nothing"]),
    st.integers(0, 3),
    st.integers(0, 6),
    st.sampled_from([0, 5, 40, 1000]),
)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(STEPS, max_size=30))
def test_under_random_faults_the_allocator_keeps_its_limit_recovers_and_leaves_nothing(steps):
    cluster = Cluster(attrs.evolve(SPEC, max_workers=3))

    def alive():
        return [name for name, job in cluster.jobs.items() if job.phase in (Phase.WAITING, Phase.RUNNING)]

    for event, index, workers, after_s in steps:
        name = alive()[index % len(alive())] if alive() else None
        if event == "crash":
            cluster.crash()
        elif name and event == "join":
            cluster.join(name)
        elif name and event == "vanish":
            del cluster.jobs[name]
        elif name and event != "nothing":
            cluster.move(
                name, {"start": Phase.RUNNING, "end": Phase.ENDED, "fail": Phase.FAILED}[event], "n1"
            )
        cluster.look(Demand(workers, ""), after_s)
        assert len(alive()) <= 3 and set(alive()) <= {each.name for each in cluster.core.state.workers}

    for _ in range(4):
        cluster.look(after_s=1000)
        for name in alive():
            cluster.join(name)
    assert [each.stage for each in cluster.core.state.workers] == [WorkerStage.JOINED] * 3
    cluster.core.begin_removal()
    cluster.look(NONE)
    cluster.look(NONE)
    assert alive() == [] and cluster.core.state.workers == []


@pytest.mark.parametrize(
    ("variables", "memory_mb", "gpus"),
    [
        ({"SLURM_MEM_PER_NODE": "300"}, 300, []),
        ({"SLURM_MEM_PER_NODE": "0"}, 64000, []),
        ({"SLURM_MEM_PER_CPU": "500"}, 2000, []),
        ({}, 8000, []),
        ({"CUDA_VISIBLE_DEVICES": "0,1"}, 8000, []),
        ({"SLURM_JOB_GPUS": "0", "CUDA_VISIBLE_DEVICES": "GPU-5e1f"}, 8000, ["GPU-5e1f"]),
        (
            {"SLURM_GPUS_ON_NODE": "2", "CUDA_VISIBLE_DEVICES": "1,3", "SLURM_MEM_PER_GPU": "70"},
            140,
            ["CUDA1", "CUDA3"],
        ),
    ],
)
def test_a_worker_offers_what_slurms_variables_grant(variables, memory_mb, gpus):
    assert offer.granted({"SLURM_CPUS_ON_NODE": "4", **variables}, 32, 64000) == (4, memory_mb, gpus)


def test_time_left_is_read_in_each_of_squeues_forms():
    texts = ("0:57", "1:39:57\n", "2-01:00:03", "UNLIMITED", "NOT_SET", "INVALID", "")
    assert list(map(parse_time, texts)) == [57, 5997, 176403, None, None, None, None]


@pytest.mark.parametrize(
    "options", ["-t5", "--time 5", "--array=1-9", "-N 2", "--nodes=1-4", "-J x", "-W", "-c 1 : -c 2"]
)
def test_options_that_would_lose_or_multiply_workers_are_refused(options):
    with pytest.raises(UserError):
        refuse_conflicts(["-p", "short", *options.split()])


def test_harmless_sbatch_options_pass_and_the_borrowers_own_exclusions_are_found():
    options = ["-N1", "--time-min=5", "--wait-all-nodes=1", "-n", "4", "-x", "n[1-3]"]
    refuse_conflicts(options)
    assert excluded_nodes(options) == ["n[1-3]"]
