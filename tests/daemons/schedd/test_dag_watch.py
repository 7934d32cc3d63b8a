"""Which connection hears of a DAG's jobs."""

from pybatchd.common.protocol.messages.queue import WatchChildren
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.events import Close
from support.schedd import ModelSchedd


def test_a_manager_whose_watch_is_taken_over_is_disconnected_so_that_it_asks_again(tmp_path):
    model = ModelSchedd(tmp_path)
    model.submit(JobUniverse=7, CleansUpOnRemoval=True)
    first, second = (model.connect(Role.DAGMAN, account="alice") for _ in range(2))
    for peer in (first, first, second):
        model.tell(peer, WatchChildren(1, {}))
    assert [each.peer for each in model.effects if isinstance(each, Close)] == [first]
