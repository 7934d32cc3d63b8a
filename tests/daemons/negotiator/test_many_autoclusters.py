"""Thousands of different jobs cost each round little, and keep no other job from running."""

import pytest

from pybatchd.common.classad import ClassAd, Expr
from pybatchd.daemons.negotiator.inventory.match_cache import RepresentativeJob
from support.model_pool import Jobs, ModelPool

MANY = 1500


def crowded_pool(folder, attributes_of, config="", count=MANY):
    """Return a pool of four CPUs in which ann has many autoclusters of one job each."""
    model = ModelPool(folder, config)
    model.add_machine(cpus=4)
    for number in range(count):
        ad = ClassAd({"Requirements": True, "RequestCpus": 1, "RequestMemory": 128, **attributes_of(number)})
        model.queue.append(Jobs(str(1000 + number), "ann@lab", 1, 1e9, 0, ad))
    return model


def too_large(number):
    return {"RequestMemory": 10_000 + number}


def limited(number):
    return {"ConcurrencyLimits": "licence", "Mark": number}


def for_another_machine(number):
    return {"Requirements": Expr(f'TARGET.Name == "other" && {number} >= 0')}


@pytest.mark.parametrize("attributes_of", [too_large, limited, for_another_machine])
def test_a_job_behind_many_that_cannot_run_is_matched_and_then_the_search_stops(tmp_path, attributes_of):
    model = crowded_pool(tmp_path, attributes_of, "LICENCE_LIMIT = 1\nNEGOTIATOR_INTERVAL = 600")
    model.add_machine("other", cpus=1)
    own = model.submit("ann", 1, priority=-1, seconds=1e9)
    model.run(5)
    assert own.starts

    assert model.run(30).core.wake_at > model.now + 10


def test_another_submitter_is_matched_at_once(tmp_path):
    model = crowded_pool(tmp_path, limited, "LICENCE_LIMIT = 1").run(0)
    other = model.submit("bob", 1)
    model.run(0)
    assert other.starts == [(0, "m")]


def test_unmatchable_jobs_run_when_a_machine_for_them_joins(tmp_path):
    model = crowded_pool(tmp_path, too_large, "NEGOTIATOR_INTERVAL = 600").run(2)
    model.add_machine("large", cpus=2, Memory=10**6)
    model.run(0)
    assert [jobs.id for jobs in model.queue if jobs.starts] == ["1000", "1001"]


@pytest.mark.parametrize("attributes_of", [too_large, limited])
def test_a_round_tries_few_of_the_waiting_autoclusters(tmp_path, monkeypatch, attributes_of):
    model = crowded_pool(tmp_path, attributes_of, "LICENCE_LIMIT = 1\nNEGOTIATOR_INTERVAL = 600").run(30.5)
    model.submit("bob", 1, seconds=1e9)
    model.run(0)
    tries, might_fit = [], RepresentativeJob.might_fit
    monkeypatch.setattr(RepresentativeJob, "might_fit", lambda *each: tries.append(1) or might_fit(*each))

    jobs = model.submit("bob", 1, RequestMemory=256)
    model.run(0)

    assert jobs.starts and len(tries) < MANY / 5
