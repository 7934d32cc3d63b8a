"""HTCondor's submit language.

    submit_file = read_submit(text, "job.sub", Context(cwd, os.environ, owner, time.time()))
    clusters = submit_file.clusters(next_cluster_id)
    submit_file.warnings        # Complete once `clusters` has run.

`submit_file` reads the text into queue statements, and `expansion` turns those into clusters. For each job,
the `rules` read keywords from a `JobBuilder` and return attributes. The later jobs of a large statement are
sent as a template (`job_templates`), from which the schedd makes them with the same rules (`materialize`).

Every mistake is a UserError with its file and line, raised before any cluster is returned.
"""

from pybatchd.common.submit.cluster import Cluster
from pybatchd.common.submit.context import CHECKED_JOBS, MAX_JOBS, Context, submit_context
from pybatchd.common.submit.submit_file import SubmitFile, read_submit

__all__ = ["CHECKED_JOBS", "MAX_JOBS", "Cluster", "Context", "SubmitFile", "read_submit", "submit_context"]
