"""Clusters that come as a template. To their owner, their jobs are like any others."""

import itertools
import tracemalloc

import pytest

from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.protocol.frames import pack, unpack
from pybatchd.common.protocol.messages.batches import GetBatches
from pybatchd.common.protocol.messages.claims import ClaimGranted, Demand, WatchDemand
from pybatchd.common.protocol.messages.job_waits import AwaitJobs
from pybatchd.common.protocol.messages.queue import (
    Acted,
    Action,
    ActOnJobs,
    CountJobs,
    EditJobs,
    NewCluster,
    QueryJobs,
    ReserveClusters,
    Selection,
    Submit,
)
from pybatchd.common.protocol.messages.runs import BundlesHere, RunEnded, RunOutcome, RunStarted
from pybatchd.common.protocol.messages.session import Refusal, WindDown
from pybatchd.common.protocol.messages.shadow import AppendLog, LogWritten
from pybatchd.common.protocol.messages.templates import Template
from pybatchd.common.protocol.records import to_record
from pybatchd.common.protocol.roles import Role
from pybatchd.common.submit import Context, read_submit
from pybatchd.daemons.runtime.events import WindDownChanged
from pybatchd.daemons.schedd.model import SLICE
from support.events import events_by_job
from support.schedd import JOB, SLOT, ModelSchedd, client, runs_in

PROGRAM = "executable = /bin/job\ntransfer_executable = false\narguments = $(Process)\n"


def submit(schedd, text, template_after=2):
    file = read_submit(PROGRAM + text, "job.sub", Context("/", {}, "alice", 0, check_files=False))
    ids = itertools.count(schedd.ask(schedd.alice, ReserveClusters(1)).first)
    (cluster,) = file.clusters(ids.__next__, template_after)
    new = to_record(NewCluster, unpack(pack(cluster._asdict())))
    return schedd.ask(schedd.alice, Submit(f"key-{cluster.id}", [new]))


def totals(schedd):
    return {each.status: each.jobs for each in schedd.ask(schedd.alice, CountJobs()).counts}


def job(schedd, job_id, history=False):
    (ad,) = schedd.ask(schedd.alice, QueryJobs(Selection([job_id]), history)).jobs
    return ad


def act(schedd, action, constraint):
    return schedd.ask(schedd.alice, ActOnJobs(action, Selection(constraint=constraint)))


def pass_time(schedd, seconds):
    for _ in range(seconds):
        schedd.time += 1
        schedd.step()


class Slots:
    """A startd with claims, which runs a job until it is told to finish it."""

    def __init__(self, schedd, count, host="host"):
        self._schedd, self._startd = schedd, schedd.connect(Role.STARTD, host)
        self.running, self.started = [], []
        slot = ClassAd(SLOT | {"Memory": 10**6, "Disk": 10**6})
        self._tell(
            BundlesHere([]), *(ClaimGranted(f"c{n}", "m", "alice@lab", "", slot) for n in range(count))
        )

    def finish(self):
        self._schedd.time += 1
        runs, self.running, now = self.running, [], self._schedd.time
        self._tell(*(RunStarted(run, now, 1) for run in runs))
        self._tell(*(RunEnded(run, RunOutcome.EXITED, now, exit_code=0) for run in runs))

    def _tell(self, *messages):
        for start in runs_in(self._schedd.tell(self._startd, *messages)):
            self.running.append(start.run)
            self.started.append(start.job)


def test_a_million_jobs_are_queued_counted_and_loaded_in_little_memory(tmp_path):
    schedd = ModelSchedd(tmp_path)
    assert submit(schedd, "output = out.$INT(Process,%07d)\nqueue 1000000").clusters[0].jobs == 10**6

    tracemalloc.start()
    schedd.restart()
    schedd.step()
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert size < 10**6
    assert totals(schedd) == {1: 10**6}
    last = job(schedd, "1.999999")
    assert (last["Args"], last["Out"], last["TotalSubmitProcs"]) == ("999999", "out.0999999", 10**6)
    (summary,) = schedd.ask(schedd.alice, QueryJobs(Selection(), summary=True)).jobs
    assert (summary["ProcId"], summary["LastProcId"], summary["JobCount"]) == (0, 999_999, 10**6)


def test_jobs_from_a_template_equal_jobs_sent_one_by_one_whatever_is_done_to_them(tmp_path):
    text = "+Kind = $(Step)\nqueue 3 name in (a, b, c, d)\nhold = true\nqueue 9\nhold = false\nqueue 1"
    seen = []
    for template_after in (0, 2):
        schedd = ModelSchedd(tmp_path / str(template_after))
        submit(schedd, text, template_after)
        edit = EditJobs(Selection(constraint="Kind == 1"), ClassAd({"Args": "edited"}), priority_step=2)
        answers = [
            schedd.act(Action.HOLD, "1.4", "1.5", "1.14", "1.99"),
            schedd.ask(schedd.alice, edit),
            act(schedd, Action.RELEASE, "ProcId % 2 == 0"),
            act(schedd, Action.REMOVE, 'Args == "8" || ProcId == 17'),
            schedd.act(Action.SUSPEND, "1"),
            schedd.act(Action.REMOVE, "1.9", by=client("bob")),
        ]
        schedd.restart()
        pass_time(schedd, 3)
        past = sorted(schedd.jobs(history=True), key=lambda ad: ad["ProcId"])
        seen.append((answers, schedd.jobs(), past, schedd.jobs(constraint="Kind == 2"), totals(schedd)))

    assert seen[0] == seen[1]
    assert seen[1][0][:2] == [Acted(3), Acted(5)] and len(seen[1][2]) == 2


def test_the_negotiator_hears_of_every_job_and_slots_take_them_by_priority_and_then_in_order(tmp_path):
    schedd = ModelSchedd(tmp_path)
    submit(schedd, "queue 100000")
    schedd.tell(schedd.connect(Role.NEGOTIATOR), WatchDemand("epoch", []))
    pass_time(schedd, 1)
    assert [demand.idle for demand in schedd.sent(Demand)[-1].autoclusters] == [100_000]

    schedd.ask(schedd.alice, EditJobs(Selection(["1.77777"]), ClassAd(), priority_step=1))
    slots = Slots(schedd, 40)
    slots.finish()

    assert [int(ad["Args"]) for ad in slots.started] == [77777, *range(len(slots.started) - 1)]
    assert totals(schedd) == {1: 100_000 - 80, 2: 40}


def test_jobs_that_machines_can_tell_apart_are_all_made_so_that_any_can_match(tmp_path):
    schedd = ModelSchedd(tmp_path)
    submit(schedd, "requirements = ProcId == 700\nqueue 800")
    pass_time(schedd, 5)
    schedd.tell(schedd.connect(Role.NEGOTIATOR), WatchDemand("epoch", []))

    assert len(schedd.sent(Demand)[-1].autoclusters) == 800


@pytest.mark.parametrize("policy", ["time() - QDate > 30", "time() - QDate > 30 && ProcId >= 0"])
def test_a_periodic_policy_reaches_every_job(tmp_path, policy):
    schedd = ModelSchedd(tmp_path)
    submit(schedd, f"periodic_hold = {policy}\nqueue 500")
    pass_time(schedd, 62)

    assert totals(schedd) == {5: 500}


@pytest.mark.parametrize("memory", ["64", "$(Process) + 1"])
def test_max_materialize_bounds_how_many_run_at_once(tmp_path, memory):
    schedd = ModelSchedd(tmp_path)
    submit(schedd, f"max_materialize = 3\nrequest_memory = {memory}\nqueue 10", template_after=1000)
    started = []
    while totals(schedd):
        pass_time(schedd, 1)
        slots = Slots(schedd, 8)
        while slots.running:
            assert len(slots.running) <= 3
            slots.finish()
        started += slots.started

    assert [ad["ProcId"] for ad in started] == list(range(10))


def test_max_idle_stops_a_cluster_whose_jobs_all_end_up_held(tmp_path):
    schedd = ModelSchedd(tmp_path)
    submit(schedd, "max_idle = 4\non_exit_hold = true\nqueue 100")
    slots = Slots(schedd, 1)
    while slots.running:
        slots.finish()

    # The jobs that were already in the slot's bundle still run.
    counts = totals(schedd)
    assert 4 <= counts[5] < 12 and counts[1] + counts[5] == 100


def test_a_late_materialized_job_that_a_submit_would_have_refused_is_held_and_never_runs(tmp_path):
    rule = 'SUBMIT_REQUIREMENT_NAMES = Safe\nSUBMIT_REQUIREMENT_Safe = TARGET.Args != "4"'
    schedd = ModelSchedd(tmp_path, rule)
    submit(schedd, "max_retries = $(n)\nqueue n in (1, 1, 1, many, 1, 1)")
    slots = Slots(schedd, 8)

    assert [ad["ProcId"] for ad in slots.started] == [0, 1, 2, 5]
    assert "job.sub:4: `max_retries = many`" in job(schedd, "1.3")["HoldReason"]
    assert "SUBMIT_REQUIREMENT_Safe" in job(schedd, "1.4")["HoldReason"]
    assert schedd.act(Action.RELEASE, "1").changed == 2
    assert Slots(schedd, 8, "other").started == []


@pytest.mark.parametrize(("log", "count"), [("job.log", 12_000), ("job.$(Process).log", 400)])
def test_each_job_ends_in_history_with_its_events_once_and_in_order_whenever_the_schedd_dies(
    tmp_path, log, count
):
    schedd = ModelSchedd(tmp_path)
    submit(schedd, f"log = {log}\nqueue {count}")
    for action in (Action.HOLD, Action.RELEASE, Action.REMOVE):
        assert schedd.act(action, "1") == Acted(count)
    assert totals(schedd)[3] > count / 2

    chunks = {}
    while True:
        schedd.time += 1
        schedd.step(commit=False)
        schedd.restart()
        schedd.effects.clear()
        shadow = schedd.connect(Role.SHADOW, dialled="shadow")
        appends = schedd.sent(AppendLog)
        if not (appends or totals(schedd)):
            break
        chunks |= {each.serial: each.text for each in appends}
        schedd.tell(shadow, *(LogWritten(each.path, each.serial) for each in appends))
        # Written events are deleted from the store after a moment.
        schedd.time += 1
        schedd.step()

    events = events_by_job("".join(text for _, text in sorted(chunks.items())))
    assert events == {f"1.{proc}": [0, 12, 13, 9] for proc in range(count)}
    rows = schedd._store._db.execute("SELECT proc FROM history ORDER BY proc").fetchall()
    assert rows == [(proc,) for proc in range(count)]
    past = job(schedd, f"1.{count - 1}", history=True)
    assert (past["JobStatus"], past["Args"], past["NumHolds"]) == (3, str(count - 1), 1)


def test_events_wait_for_a_slow_shadow_without_piling_up(tmp_path):
    schedd = ModelSchedd(tmp_path)
    submit(schedd, "log = job.log\nqueue 1000000")
    pass_time(schedd, 30)

    (waiting,) = schedd._store._db.execute("SELECT sum(length(record)) FROM log_chunks").fetchone()
    assert 2**20 < waiting < 2 * 2**20
    assert schedd.schedd.wake_at > schedd.time + 1


def test_unlike_jobs_with_a_log_each_are_made_no_faster_than_the_shadow_writes(tmp_path):
    schedd = ModelSchedd(tmp_path)
    shadow = schedd.connect(Role.SHADOW, dialled="shadow")
    submit(schedd, "log = $(Process).log\nrequest_memory = 100 + $(Process)\nqueue 1200")
    pass_time(schedd, 3)
    assert 500 < len(schedd.sent(AppendLog)) < 800

    for _ in range(3):
        schedd.tell(shadow, *(LogWritten(each.path, each.serial) for each in schedd.sent(AppendLog)))
        pass_time(schedd, 3)

    assert len({each.path for each in schedd.sent(AppendLog)}) == 1200


def test_a_client_that_waits_for_a_job_that_is_not_made_yet_hears_of_its_removal(tmp_path):
    schedd, waiter = ModelSchedd(tmp_path), client("alice")
    submit(schedd, "queue 5000")
    assert schedd.tell(waiter, AwaitJobs(["1.4000", "1"], 100.0)) == []

    schedd.act(Action.REMOVE, "1")

    answers = [each.message for each in schedd.effects if getattr(each, "peer", None) is waiter]
    assert [sorted(answer.settled) for answer in answers] == [["1", "1.4000"]]


def test_history_pages_through_a_large_cluster_and_forgets_its_template_with_its_last_job(tmp_path):
    schedd = ModelSchedd(tmp_path, "MAX_HISTORY_JOBS = 2600")
    submit(schedd, "queue 2600")
    schedd.act(Action.REMOVE, "1")
    pass_time(schedd, 3)
    procs, cursor = [], ""
    while cursor is not None:
        page = schedd.ask(schedd.alice, QueryJobs(Selection(["1", "1.7"]), True, False, ["ProcId"], cursor))
        procs, cursor = procs + [ad["ProcId"] for ad in page.jobs], page.next
    assert procs == list(range(2599, -1, -1))

    submit(schedd, "queue 2600")
    schedd.act(Action.REMOVE, "2")
    pass_time(schedd, 3)
    assert schedd._store._db.execute("SELECT cluster FROM templates").fetchall() == [(2,)]


@pytest.mark.parametrize("ranges", [[(0, 5)], [(2, 5)], [(1, 0)], [(1, 5), (4, 5)], [(1, 10**6)]])
def test_templates_that_do_not_fit_their_cluster_are_refused(tmp_path, ranges):
    schedd = ModelSchedd(tmp_path)
    cluster = schedd.ask(schedd.alice, ReserveClusters(1)).first
    new = NewCluster(cluster, ClassAd(JOB), [ClassAd()], [Template(*each) for each in ranges])

    assert isinstance(schedd.ask(schedd.alice, Submit("key", [new])), Refusal)
    assert totals(schedd) == {}


def test_a_job_that_is_not_materialized_names_its_own_files(tmp_path):
    schedd = ModelSchedd(tmp_path)
    submit(schedd, "output = out.$(Process)\nqueue 9")
    _, ad = schedd.schedd.job_streams().files_of(schedd.alice, "1.7")
    assert (ad["ProcId"], ad["Out"]) == (7, "out.7")


def test_a_damaged_template_costs_only_its_own_jobs(tmp_path):
    schedd = ModelSchedd(tmp_path)
    submit(schedd, "queue 4")
    schedd._store._db.execute("UPDATE templates SET record = ?", (pack(Expr("1")),))
    schedd.restart()

    assert len(Slots(schedd, 8).started) == 2
    assert totals(schedd) == {2: 2, 5: 2}


def test_a_large_removal_is_answered_at_once_and_none_of_its_jobs_starts_even_after_a_crash(tmp_path):
    schedd = ModelSchedd(tmp_path)
    schedd.submit(3 * SLICE + 1)

    assert schedd.tell(schedd.alice, ActOnJobs(Action.REMOVE, Selection(["1"]))) == [Acted(3 * SLICE + 1)]
    schedd.restart()
    assert Slots(schedd, 1).started == []
    pass_time(schedd, 1)
    assert totals(schedd) == {}


def test_a_constraint_is_tried_on_a_large_cluster_in_slices_while_its_jobs_run(tmp_path):
    schedd = ModelSchedd(tmp_path)
    submit(schedd, "queue 30000")
    order = ActOnJobs(Action.HOLD, Selection(constraint="ProcId % 10000 == 70"))
    assert schedd.tell(schedd.alice, order) == []

    assert len(Slots(schedd, 80).running) >= 79
    pass_time(schedd, 3)
    assert schedd.sent(Acted) == [Acted(3)]
    assert [ad["ProcId"] for ad in schedd.jobs(constraint="JobStatus == 5")] == [70, 10070, 20070]


def test_pending_events_do_not_keep_the_pool_from_stopping(tmp_path):
    schedd = ModelSchedd(tmp_path)
    submit(schedd, "log = job.log\nqueue 1000000")
    schedd.step(WindDownChanged(WindDown.EVICT, 0.0))
    shadow = schedd.connect(Role.SHADOW, dialled="shadow")
    schedd.tell(shadow, *(LogWritten(each.path, each.serial) for each in schedd.sent(AppendLog)))
    pass_time(schedd, 2)

    assert schedd.schedd.is_quiet


def reconfigure(schedd, text):
    (schedd.home.config_folder / "z.conf").write_text(text, encoding="utf-8")
    schedd.restart()


SMALL = "SUBMIT_REQUIREMENT_NAMES = Small\nSUBMIT_REQUIREMENT_Small = TARGET.RequestMemory < {}\n"


def test_a_cluster_keeps_the_submit_requirements_that_it_was_accepted_under(tmp_path):
    schedd = ModelSchedd(tmp_path, SMALL.format(108))
    submit(schedd, "request_memory = 100 + $(Process)\nmax_materialize = 2\nqueue 10")
    reconfigure(schedd, SMALL.format(1))

    assert schedd.ask(schedd.alice, EditJobs(Selection(["1"]), ClassAd({"JobMaterializeLimit": 99}))).changed
    pass_time(schedd, 2)

    assert [ad["ProcId"] for ad in schedd.jobs(constraint="JobStatus == 5")] == [8, 9]


def test_removing_jobs_that_never_started_pushes_no_result_out_of_history(tmp_path):
    schedd = ModelSchedd(tmp_path, "MAX_HISTORY_JOBS = 5")

    def run(count):
        cluster = schedd.submit(count).clusters[0].id
        startd, start = schedd.start_one(f"host{cluster}")
        for _ in range(count):
            ended = RunEnded(start.run, RunOutcome.EXITED, schedd.time, exit_code=1)
            schedd.time += 1
            schedd.tell(startd, RunStarted(start.run, schedd.time, 1), ended)
            start = schedd.sent_runs()[-1]

    def history():
        return [f"{ad['ClusterId']}.{ad['ProcId']}" for ad in schedd.jobs(history=True)][::-1]

    run(4)
    submit(schedd, "queue 1000")
    schedd.act(Action.REMOVE, "2")
    pass_time(schedd, 2)
    removed = [f"2.{proc}" for proc in range(995, 1000)]
    assert history() == ["1.0", "1.1", "1.2", "1.3", *removed]

    run(3)
    assert history() == ["1.2", "1.3", *removed, "3.0", "3.1", "3.2"]
    batches = schedd.ask(schedd.alice, GetBatches([1, 2, 9])).batches
    assert [each.counts for each in batches] == [{"failed": 4}, {"removed": 1000}]


def test_a_rule_that_is_true_from_the_start_holds_a_large_cluster_without_making_its_jobs(tmp_path):
    schedd = ModelSchedd(tmp_path)
    submit(schedd, "periodic_hold = RequestMemory > 1\nqueue 1000000")

    assert Slots(schedd, 1).started == []
    assert totals(schedd) == {5: 1_000_000}


def test_a_deadline_reaches_the_rest_of_a_cluster_after_some_of_its_jobs_were_made(tmp_path):
    schedd = ModelSchedd(tmp_path)
    submit(schedd, "periodic_hold = time() - QDate > 10\nqueue 1000")
    pass_time(schedd, 2)
    Slots(schedd, 4)
    pass_time(schedd, 9)

    assert totals(schedd) == {5: 1000}


@pytest.mark.parametrize("varied", ["", "request_memory = 100 + $(Process)\n"])
def test_a_cap_and_a_wait_hold_for_jobs_that_are_not_materialized(tmp_path, varied):
    schedd = ModelSchedd(tmp_path)
    submit(schedd, "queue")
    submit(schedd, f"after = 1\nmax_running = 3\n{varied}queue 40")
    first = Slots(schedd, 8)
    assert len(first.running) == 1
    schedd.act(Action.HOLD, "2.10-19")
    first.finish()
    pass_time(schedd, 2)
    second = Slots(schedd, 8, "second")
    at_once = []
    while first.running or second.running:
        at_once.append(len(first.running + second.running))
        first.finish()
        second.finish()
    assert max(at_once) == 3
    assert len(schedd.jobs(history=True)) == 31


def test_an_action_on_consecutive_ids_keeps_their_jobs_in_one_range(tmp_path):
    schedd = ModelSchedd(tmp_path)
    submit(schedd, "queue 100")
    schedd.act(Action.HOLD, *(f"1.{proc}" for proc in range(10, 60)))

    held = schedd.ask(schedd.alice, QueryJobs(Selection(constraint="JobStatus == 5"), projection=["ProcId"]))
    assert [job["ProcId"] for job in held.jobs] == list(range(10, 60))
    assert [each.procs for each in schedd.schedd._core._table.clusters[1].ranges] == [
        range(2, 10),
        range(10, 60),
        range(60, 100),
    ]


def test_a_constraint_on_consecutive_ids_is_tried_on_those_jobs_alone(tmp_path):
    schedd = ModelSchedd(tmp_path)
    submit(schedd, "hold = true\nqueue 200000")
    # In the whole cluster, this would pick more separate ranges than are allowed.
    selection = Selection([f"1.{proc}" for proc in range(500, 510)], constraint="ProcId % 2 == 0")
    assert schedd.ask(schedd.alice, ActOnJobs(Action.RELEASE, selection)) == Acted(changed=5)


def test_an_itemized_action_counts_the_jobs_of_one_range_under_the_ids_that_name_them(tmp_path):
    schedd = ModelSchedd(tmp_path)
    submit(schedd, "queue 100")
    schedd.act(Action.HOLD, "1.18-21")
    request = ActOnJobs(Action.HOLD, Selection(["7", "1.20-29", "1.10-19", "1.30-32"]), is_itemized=True)
    counts = [(each.changed, each.already_so) for each in schedd.ask(schedd.alice, request).by_id]
    assert counts == [(8, 2), (8, 2), (3, 0), (0, 0)]
