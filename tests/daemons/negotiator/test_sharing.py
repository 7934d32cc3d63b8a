"""Fair share, quotas, reservations and preemption, over hours of virtual time."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pybatchd.common.classad import Expr
from support.model_pool import ModelPool

FOR_EVER = 1e9


def pool_of(folder, cpus, config=""):
    model = ModelPool(folder, config)
    model.add_machine(cpus=cpus)
    return model


def test_a_lone_submitter_keeps_its_claims(tmp_path):
    model = pool_of(tmp_path, 4)
    for memory in (128, 120, 110):
        model.submit("ann", 100, RequestMemory=memory)
    model.run(700)

    assert (len(model.matches), model.recalls) == (4, [])


def test_a_newcomer_gets_its_share_as_jobs_end_and_then_recalls_stop(tmp_path):
    model = pool_of(tmp_path, 4)
    model.submit("ann", 1, seconds=FOR_EVER)
    model.submit("ann", 1000)
    model.run(5).submit("bob", 1000)

    assert model.run(5).cpus_in_use() == {"ann": 2, "bob": 2}
    matches = len(model.matches)
    assert len(model.run(1000).matches) == matches


@pytest.mark.parametrize("config", ["", "GROUP_NAMES = a, b\nGROUP_QUOTA_a = 1\nGROUP_QUOTA_b = 1"])
def test_two_submitters_take_turns_on_one_cpu(tmp_path, config):
    model = pool_of(tmp_path, 1, config)
    ann = model.submit("a.ann", 100)
    bob = model.run(1).submit("b.bob", 100)
    model.run(199)

    assert len(ann.starts) == pytest.approx(len(bob.starts), abs=3)


def test_shares_start_in_the_ratio_of_the_factors_and_settle_at_its_square_root(tmp_path):
    model = pool_of(tmp_path, 30, "PRIORITY_HALFLIFE = 200")
    model.set_factor("bob", 4000)
    model.run(0).submit("ann", 10**6, seconds=20)
    model.submit("bob", 10**6, seconds=20)

    assert model.run(0).cpus_in_use() == {"ann": 24, "bob": 6}
    assert model.run(1600).cpus_in_use() == {"ann": 20, "bob": 10}


def test_usage_fades_by_half_in_each_half_life(tmp_path):
    model = pool_of(tmp_path, 8, "PRIORITY_HALFLIFE = 100")
    model.submit("ann", 8, seconds=2000)

    assert model.run(2000).account("ann@lab")["Priority"] == pytest.approx(8000, rel=1e-3)
    assert model.run(100).account("ann@lab")["Priority"] == pytest.approx(4000, rel=1e-3)
    assert model.run(1000).account("ann@lab")["Priority"] == 500
    assert model.account("ann@lab")["WeightedAccumulatedUsage"] == pytest.approx(8 * 2000)


def test_a_nice_user_gets_only_what_nobody_else_wants(tmp_path):
    model = pool_of(tmp_path, 4)
    model.submit("nice-user.ann", 1000)
    model.run(5).submit("bob", 6)

    assert model.run(6).cpus_in_use() == {"bob": 4}
    assert model.run(10).cpus_in_use() == {"bob": 2, "nice-user.ann": 2}


GROUPS = """
    GROUP_NAMES = phys, phys.theory, phys.lab, chem
    GROUP_QUOTA_phys = 8
    GROUP_QUOTA_DYNAMIC_phys.theory = 0.75
    GROUP_QUOTA_DYNAMIC_phys.lab = 0.25
    GROUP_QUOTA_DYNAMIC_chem = 0.5
"""
SURPLUS = "GROUP_ACCEPT_SURPLUS = true"


@pytest.mark.parametrize(
    ("config", "shares"),
    [
        ("", {"phys.theory.a": 6, "PHYS.lab.b": 2, "chem.c": 4, "d": 4}),
        ("", {"phys.theory.a": 3, "phys.theory.b": 3}),
        ("", {"phys.lab.b": 2, "d": 14}),
        ("", {"phys.lab.b": 2, "phys.c": 6}),
        ("GROUP_ACCEPT_SURPLUS_phys.lab = true", {"phys.lab.b": 8}),
        (SURPLUS, {"phys.lab.b": 16}),
        (SURPLUS, {"phys.theory.a": 12, "phys.lab.b": 4}),
        (SURPLUS, {"phys.lab.b": 8, "chem.c": 4, "d": 4}),
        ("GROUP_QUOTA_phys = 24\nGROUP_QUOTA_chem = 8", {"phys.a": 16}),
        (
            "GROUP_QUOTA_phys = 24\nGROUP_QUOTA_chem = 8\nNEGOTIATOR_ALLOW_QUOTA_OVERSUBSCRIPTION = false",
            {"phys.a": 12},
        ),
    ],
)
def test_groups_get_their_quotas_in_whatever_order_they_arrive(tmp_path, config, shares):
    model = pool_of(tmp_path, 16, GROUPS + config)
    for user in shares:
        model.submit(user, 10**4)
        model.run(3)

    assert model.run(20).cpus_in_use() == shares


def test_a_concurrency_limit_is_shared_fairly_in_an_empty_pool(tmp_path):
    model = pool_of(tmp_path, 16, "DB_LIMIT = 2")
    model.submit("ann", 1000, ConcurrencyLimits="db")
    model.run(1).submit("bob", 1000, ConcurrencyLimits="db")

    assert model.run(10).cpus_in_use() == {"ann": 1, "bob": 1}


@pytest.mark.parametrize(("user", "priority"), [("bob", 0), ("ann", 1)])
def test_small_jobs_do_not_starve_a_large_one(tmp_path, user, priority):
    model = ModelPool(tmp_path)
    small = model.submit("ann", 10**4)
    model.add_machine(cpus=4)
    model.run(0)
    for offset, claim in enumerate(model.claims.values()):
        claim.ends_at += 2 * offset
    large = model.run(25).submit(user, 1, priority=priority, RequestCpus=4)
    model.run(20)

    assert len(large.starts) == 1
    assert model.run(20).cpus_in_use() == {"ann": 4}
    assert small.evictions == 0


def test_a_large_job_behind_small_ones_of_its_own_submitter_waits_its_turn(tmp_path):
    model = pool_of(tmp_path, 4)
    model.submit("ann", 40)
    large = model.submit("ann", 1, RequestCpus=4)

    assert model.run(85).recalls == []
    model.run(100)
    assert large.starts == [(100, "m")]


def test_a_large_job_that_waits_for_an_endless_one_leaves_the_gaps_to_small_ones(tmp_path):
    model = pool_of(tmp_path, 4)
    model.submit("ann", 1, seconds=FOR_EVER)
    model.run(1).submit("bob", 1, RequestCpus=4)
    small = model.run(1).submit("ann", 30)
    model.run(95)

    assert len(small.starts) == 30


def test_a_reservation_that_gains_nothing_stops_withholding_resources(tmp_path):
    model = pool_of(tmp_path, 4)
    model.submit("ann", 1)
    model.run(1).submit("bob", 1, RequestCpus=4)
    model.run(1).submit("ann", 1, seconds=FOR_EVER)
    small = model.run(10).submit("ann", 3)

    model.run(10)
    assert small.starts == []
    model.run(40)
    assert len(small.starts) == 3


def test_a_job_that_no_machine_could_run_reserves_nothing(tmp_path):
    model = pool_of(tmp_path, 4)
    model.submit("ann", 1000)
    model.run(1).submit("bob", 1, RequestCpus=5)

    assert model.run(100).recalls == []


def test_a_machine_evicts_just_enough_for_the_job_that_it_prefers(tmp_path):
    model = ModelPool(tmp_path)
    model.add_machine(Rank=Expr("TARGET.IsLocal =?= true"))
    guests = model.submit("ann", 4, seconds=FOR_EVER)
    model.run(1).submit("bob", 1, seconds=FOR_EVER, RequestCpus=3, IsLocal=True)

    assert model.run(100).cpus_in_use() == {"ann": 1, "bob": 3}
    assert (guests.evictions, model.matches[-1].by_priority) == (3, False)


@pytest.mark.parametrize(
    ("config", "evictions"),
    [
        ("", 0),
        ("PREEMPTION_REQUIREMENTS = Nonsense", 0),
        ("PREEMPTION_REQUIREMENTS = true\nNEGOTIATOR_CONSIDER_PREEMPTION = false", 0),
        ("PREEMPTION_REQUIREMENTS = RemoteUserPrio > 100 * TARGET.SubmitterUserPrio", 0),
        ("PREEMPTION_REQUIREMENTS = RemoteUserPrio > 1.2 * TARGET.SubmitterUserPrio", 2),
        ("PREEMPTION_REQUIREMENTS = true", 2),
    ],
)
def test_priority_evicts_only_if_allowed_and_only_up_to_the_share(tmp_path, config, evictions):
    model = pool_of(tmp_path, 4, config)
    early = model.submit("ann", 9, seconds=FOR_EVER)
    late = model.run(5000).submit("bob", 9, seconds=FOR_EVER)
    model.run(300)

    assert (early.evictions, len(late.starts), late.evictions) == (evictions, evictions, 0)


_JOBS = st.tuples(
    st.sampled_from(["ann", "bob", "g.cy", "g.di"]),
    st.integers(1, 6),
    st.integers(1, 20),
    st.integers(1, 4),
    st.sampled_from(["", "db", "db:2"]),
)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(_JOBS, min_size=1, max_size=6))
def test_any_mix_of_jobs_runs_to_its_end_within_limits_and_quotas(tmp_path_factory, mix):
    model = pool_of(tmp_path_factory.mktemp("model"), 4, "DB_LIMIT = 2\nGROUP_NAMES = g\nGROUP_QUOTA_g = 4")
    model.add_machine("second", cpus=2)
    for user, count, seconds, cpus, limits in mix:
        model.submit(user, count, seconds, RequestCpus=cpus, ConcurrencyLimits=limits)
        model.run(1)
    for _ in range(sum(count * seconds for _, count, seconds, _, _ in mix)):
        in_use = model.run(1).cpus_in_use()
        assert in_use.get("g.cy", 0) + in_use.get("g.di", 0) <= 4

    assert [jobs.idle for jobs in model.queue] == [0] * len(mix)
    assert model.most_of_limits["db"] <= 2


def test_a_groups_factor_is_the_default_of_its_submitters(tmp_path):
    model = pool_of(tmp_path, 4, "GROUP_NAMES = a, a.b\nGROUP_PRIO_FACTOR_a = 10\nDEFAULT_PRIO_FACTOR = 50")
    for user in ("a.b.ann", "a.bob", "cy"):
        model.submit(user, 1)
    model.set_factor("a.bob", 7)
    model.run(0)

    factors = [model.account(f"{user}@lab")["PriorityFactor"] for user in ("a.b.ann", "a.bob", "cy")]
    assert factors == [10, 7, 50]


@pytest.mark.parametrize(("sign", "evictions"), [("", (0, 1)), ("-", (1, 0))])
def test_preemption_rank_picks_the_victim(tmp_path, sign, evictions):
    model = ModelPool(tmp_path, f"PREEMPTION_RANK = {sign}Memory")
    model.add_machine(cpus=2, Rank=Expr("TARGET.IsLocal =?= true"))
    lean, fat = (model.submit("ann", 1, seconds=FOR_EVER, RequestMemory=memory) for memory in (128, 512))
    model.run(1).submit("bob", 1, IsLocal=True)
    model.run(1)

    assert (lean.evictions, fat.evictions) == evictions
