"""Why jobs wait, are held or have failed, as the schedd tells it."""

from pybatchd.jobs.explain_request import ask_why
from pybatchd.rpc.connect import connect


def explain(home, jobs):
    with connect(home, "schedd") as schedd:
        return ask_why(schedd, jobs, in_full=True)
