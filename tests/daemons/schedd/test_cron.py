from datetime import datetime

import pytest

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.cron import next_cron_time

A_FRIDAY = datetime(2027, 1, 15, 10, 30, 20)
MIDNIGHT = {"CronMinute": "0", "CronHour": "0"}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"CronMinute": "*"}, datetime(2027, 1, 15, 10, 31)),
        ({"CronMinute": "*/20"}, datetime(2027, 1, 15, 10, 40)),
        ({"CronMinute": "5,30", "CronHour": "8-10"}, datetime(2027, 1, 16, 8, 5)),
        ({**MIDNIGHT, "CronDayOfWeek": "0"}, datetime(2027, 1, 17)),
        ({**MIDNIGHT, "CronDayOfWeek": "7"}, datetime(2027, 1, 17)),
        ({**MIDNIGHT, "CronDayOfWeek": "1", "CronDayOfMonth": "1"}, datetime(2027, 1, 18)),
        ({**MIDNIGHT, "CronMonth": "2", "CronDayOfMonth": "29"}, datetime(2028, 2, 29)),
    ],
)
def test_the_next_start_is_the_first_minute_that_fits(fields, expected):
    assert next_cron_time(ClassAd(fields), A_FRIDAY.timestamp()) == expected.timestamp()


def test_a_day_that_never_comes_is_an_error():
    with pytest.raises(UserError, match="never comes"):
        next_cron_time(ClassAd({"CronMonth": "2", "CronDayOfMonth": "30"}), A_FRIDAY.timestamp())
