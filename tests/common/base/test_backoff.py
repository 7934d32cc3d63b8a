from itertools import islice

from pybatchd.common.base.backoff import backoff_pauses, backoff_s


def test_pauses_double_from_the_first_up_to_the_longest():
    assert list(islice(backoff_pauses(1, 10), 6)) == [1, 2, 4, 8, 10, 10]


def test_a_million_failures_still_give_the_longest_pause():
    assert backoff_s(10**6, 0.05, 60, factor=1.4) == 60
