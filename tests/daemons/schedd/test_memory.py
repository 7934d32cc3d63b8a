"""What the schedd keeps for each waiting job."""

import gc
import tracemalloc

from pybatchd.common.classad import Expr
from pybatchd.common.job.causes import Cause
from pybatchd.common.protocol.messages.claims import Demand, WatchDemand
from pybatchd.common.protocol.messages.explain import UnmatchedReason, UnmatchedReasons
from pybatchd.common.protocol.roles import Role
from support.schedd import ModelSchedd


def test_a_job_with_an_autocluster_and_a_reason_of_its_own_takes_under_four_kilobytes(tmp_path):
    model = ModelSchedd(tmp_path)
    model.schedd.validate = lambda: None
    negotiator = model.connect(Role.NEGOTIATOR)
    model.tell(negotiator, WatchDemand("epoch", [f"attribute{number}" for number in range(20)]))

    def submit(requests):
        for request in requests:
            model.submit(RequestMemory=request, Requirements=Expr("TARGET.IsFree"))
            reason = UnmatchedReason(Cause.BUSY, "busy", [str(line) * 200 for line in range(10)])
            reasons = {each.id: reason for demand in model.sent(Demand) for each in demand.autoclusters}
            model.tell(negotiator, UnmatchedReasons(reasons))
            model.effects.clear()

    submit(range(1, 20))
    tracemalloc.start()
    try:
        submit(range(100, 600))
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] / 500 < 4000
    finally:
        tracemalloc.stop()
