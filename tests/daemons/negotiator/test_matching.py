"""Which job gets which slot, and what a failed match costs."""

import pytest

from pybatchd.common.classad import Expr
from support.model_pool import EPOCH, ModelPool


@pytest.fixture
def model(tmp_path):
    return ModelPool(tmp_path)


def machines_of(jobs):
    return [machine for _, machine in jobs.starts]


def test_one_round_fills_a_machine_before_any_match_is_answered(model):
    model.on_match = lambda match: None
    model.add_machine(cpus=8, Memory=1000)
    model.submit("ann", 100, RequestMemory=200)

    assert len(model.run(1).matches) == 5


def test_a_job_is_matched_once_however_many_slots_are_free(model):
    model.on_match = lambda match: None
    model.add_machine("a")
    model.submit("ann", 1)
    model.run(1).add_machine("b")

    assert len(model.run(1).matches) == 1


def test_both_sides_requirements_must_hold(model):
    model.add_machine("picky", HasGpu=True, Requirements=Expr('TARGET.Project == "x"'))
    model.add_machine("plain")
    wanted = model.submit("ann", 1, Project="x", Requirements=Expr("HasGpu"))
    unwanted = model.submit("ann", 1, Project="y", Requirements=Expr("HasGpu"))
    model.run(60)

    assert (wanted.starts, unwanted.starts) == ([(0, "picky")], [])
    assert model.rejections == []


@pytest.mark.parametrize(
    ("config", "rank", "chosen"),
    [
        ("", 0, "small"),
        ("", Expr("Speed"), "fast"),
        ("", Expr("Nonsense"), "small"),
        ("NEGOTIATOR_PRE_JOB_RANK = Cpus", Expr("Speed"), "large"),
        ("NEGOTIATOR_POST_JOB_RANK = Cpus", Expr("Speed"), "fast"),
        ("NEGOTIATOR_POST_JOB_RANK = Cpus", 0, "large"),
    ],
)
def test_pre_job_rank_overrides_the_jobs_rank_and_post_job_rank_breaks_ties(tmp_path, config, rank, chosen):
    model = ModelPool(tmp_path, config)
    for name, cpus, speed in [("fast", 4, 9), ("small", 2, 1), ("large", 8, 1)]:
        model.add_machine(name, cpus, Speed=speed)
    job = model.submit("ann", 1, Rank=rank)
    model.run(1)

    assert machines_of(job) == [chosen]


def test_a_submitters_higher_priority_goes_first(model):
    late, early = model.submit("ann", 1), model.submit("ann", 1, priority=5, RequestMemory=900)
    model.add_machine(cpus=1)
    model.run(30)

    assert (early.starts, late.starts) == ([(0, "m")], [(10, "m")])


@pytest.mark.parametrize("side", ["job", "machine"])
def test_requirements_that_read_the_time_are_looked_at_again(model, side):
    later = {"Requirements": Expr(f"time() >= {EPOCH + 12}")}
    model.add_machine(**(later if side == "machine" else {}))
    job = model.submit("ann", 1, **(later if side == "job" else {}))
    model.run(60)

    assert job.starts == [(15, "m")]


def test_refusals_back_off_and_the_job_goes_elsewhere(model):
    model.on_match = lambda match: (model.refuse if match.slot == "moody" else model.grant)(match)
    model.add_machine("moody", cpus=1)
    job = model.submit("ann", 1)
    assert 5 < len(model.run(60).matches) < 15

    model.add_machine("steady")
    model.run(0)
    assert job.starts == [(60, "steady")]


def test_claims_that_the_schedd_cannot_use_do_not_make_the_negotiator_spin(model):
    model.add_machine()
    model.submit("ann", 1, Requirements=Expr("PartitionableSlot"))

    assert 5 < len(model.run(60).matches) < 25


def test_a_startd_that_never_answers_holds_a_job_only_until_the_timeout(model):
    model.on_match = lambda match: match.slot == "mute" or model.grant(match)
    model.add_machine("mute", cpus=2)
    model.add_machine("steady")
    first = model.submit("ann", 1)
    second = model.run(20).submit("bob", 1)
    model.run(1)

    assert (first.starts, second.starts) == ([(5, "steady")], [(20, "steady")])

    model.refuse(model.matches[0])
    model.run(20).submit("cy", 1)
    assert model.run(0).matches[-1].slot == "mute"


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"Requirements": Expr('Memory > "lots"')}, "Requirements is ERROR"),
        ({"Requirements": Expr("Loop"), "Loop": Expr("Loop")}, "circular reference through Loop"),
        ({"ConcurrencyLimits": Expr("TARGET.Name"), "RequestCpus": 2}, "depends on the slot"),
        ({"RequestMemory": "lots"}, "RequestMemory is not a number"),
    ],
)
def test_a_broken_job_is_rejected_alone_and_only_while_it_is_queued(model, attributes, reason):
    model.add_machine()
    broken, good = model.submit("ann", 1, priority=9, **attributes), model.submit("ann", 1)
    model.run(1)

    assert good.starts == [(0, "m")]
    (rejection,) = model.rejections
    assert rejection.name == f"cluster {broken.id} of ann@lab"
    assert reason in rejection.reason

    broken.idle = 0
    assert model.run(10).rejections == []


def test_a_slow_schedd_is_listed_as_rejected_until_it_answers(model):
    model.schedd_is_paused = True
    job = model.submit("ann", 1)
    model.run(1).add_machine(Requirements=Expr("TARGET.Project =!= 1"))
    assert [rejection.type for rejection in model.run(9).rejections] == ["Scheduler"]

    model.schedd_is_paused = False
    assert model.run(0).rejections == []
    assert job.starts == [(10, "m")]


def test_limits_hold_by_name_by_set_and_by_default(tmp_path):
    config = "DB_LIMIT = 5\nCONCURRENCY_LIMIT_DEFAULT_LIC = 2\nCONCURRENCY_LIMIT_DEFAULT = 3\nOFF_LIMIT = 0"
    model = ModelPool(tmp_path, config)
    model.add_machine(cpus=32)
    for limits in ("DB:2", "lic.a", "lic.b", "other", "off"):
        model.submit("ann", 50, ConcurrencyLimits=limits)
    model.run(60)

    assert model.most_of_limits == {"db": 4, "lic.a": 2, "lic.b": 2, "other": 3}


def test_a_match_that_is_granted_after_its_timeout_does_not_break_a_limit(tmp_path):
    model = ModelPool(tmp_path, "DB_LIMIT = 1")
    model.on_match = lambda match: match.slot == "slow" or model.grant(match)
    model.add_machine("slow", cpus=1)
    model.add_machine("steady")
    jobs = model.submit("ann", 5, seconds=100, ConcurrencyLimits="db")
    model.run(20).grant(model.matches[0])
    model.run(20)

    assert machines_of(jobs) == ["steady"]


def test_a_new_negotiator_counts_the_limits_that_are_in_use(tmp_path):
    model = ModelPool(tmp_path, "DB_LIMIT = 2")
    model.add_machine()
    model.submit("ann", 9, seconds=100, ConcurrencyLimits="db")
    model.run(1).restart_negotiator()

    assert model.run(50).most_of_limits == {"db": 2}


def test_a_lowered_limit_takes_hold_as_jobs_end(tmp_path):
    model = ModelPool(tmp_path, "DB_LIMIT = 4")
    model.add_machine()
    model.submit("ann", 99, ConcurrencyLimits="db")
    model.run(1).reconfigure("DB_LIMIT = 1")

    assert model.run(10).cpus_in_use() == {"ann": 1}
