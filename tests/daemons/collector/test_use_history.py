"""The collector's record of the pool's use."""

from pybatchd.common.protocol.messages.pool_use import Amount, PoolTotals
from pybatchd.daemons.collector.use_history import UseHistory

NOW = 1_800_000_000
DAY_S = 86400


def in_use(cores):
    return PoolTotals(cpus=Amount(cores, 8), jobs={"idle": 3, "held": 1})


def test_a_point_is_the_mean_of_what_was_measured_and_nothing_stands_in_for_the_rest(tmp_path):
    history = UseHistory(tmp_path / "use")
    history.add(in_use(8), NOW - 100)
    history.add(in_use(4), NOW - 95)
    history.add(PoolTotals(), NOW - 50)
    history.add(PoolTotals(jobs={"idle": 5, "held": 0}), NOW - 10)
    history.save(NOW)
    points = UseHistory(tmp_path / "use").read(300, NOW).points
    assert [tuple(vars(each).values()) for each in points] == [
        (NOW - 95, 6, 8, 3, 1),
        (NOW - 5, None, None, 5, 0),
    ]


def test_a_month_is_kept_and_older_samples_go(tmp_path):
    history = UseHistory(tmp_path / "use")
    for at in range(NOW - 40 * DAY_S, NOW, 600):
        history.add(in_use(2), at)
    use = history.read(365 * DAY_S, NOW)
    assert NOW - 31 * DAY_S < use.points[0].time < NOW - 30 * DAY_S
    assert 150 < len(use.points) <= 181
    assert {each.used for each in use.points} == {2}


def test_a_damaged_file_is_set_aside_and_the_record_begins_anew(tmp_path):
    (tmp_path / "use").write_bytes(b"not a database" * 100)
    history = UseHistory(tmp_path / "use")
    assert history.read(300, NOW).points == []
    history.add(in_use(2), NOW - 20)
    assert [each.used for each in history.read(300, NOW).points] == [2]
    assert (tmp_path / "use.damaged").exists()
