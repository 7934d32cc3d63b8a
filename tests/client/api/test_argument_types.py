"""An argument of the wrong type is refused by name, before any pool is asked."""

import re

import pytest
import trio

import pybatchd

CALLS = {
    "constraint=True has the wrong type": lambda pool: pool.query(constraint=True),
    "reason=5 has": lambda pool: pool.act("hold", 1, reason=5),
    "attributes=[1] has": lambda pool: pool.wait(1, attributes=[1]),
    "timeout='soon' has": lambda pool: next(pool.as_completed(1, timeout="soon")),
    "force='no' has": lambda pool: pool.submit_dag("a.dag", force="no"),
    "path=3 has": lambda pool: pool.submit_dag("a.dag", 3),
    "items=3 has": lambda pool: pool.submit(items=3),
    "owner=0 has": lambda pool: pool.batches(owner=0),
    "None is not a job id": lambda pool: pool.wait(None),
    "home=5 has": lambda pool: pybatchd.Pool(5),
    "after=1 has": lambda pool: pybatchd.Dag().add("a", after=1),
    "attributes=7 has": lambda pool: trio.run(lambda: pybatchd.AsyncPool(pool.home).wait(1, attributes=7)),
}


@pytest.mark.parametrize("error", CALLS)
def test_an_argument_of_the_wrong_type_is_refused_by_name(tmp_path, error):
    with pytest.raises(pybatchd.Error, match=re.escape(error)):
        CALLS[error](pybatchd.Pool(tmp_path))
