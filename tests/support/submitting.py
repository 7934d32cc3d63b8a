"""Expands submit text in a folder, as a real submit does, but without a pool."""

import itertools

from pybatchd.common.submit import Context, read_submit


class Desk:
    """A folder with `run.sh` in it. The text gets `executable = run.sh` from the command line."""

    def __init__(self, folder):
        self.folder = folder
        self.warnings = []
        self.write("run.sh", "#!/bin/sh\n").chmod(0o755)

    def write(self, name, text=""):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    def clusters(self, text, definitions=(), template_after=0, **changes):
        context = Context(
            str(self.folder),
            {"HOME": "/home/user"},
            "user",
            now=0,
            definitions=[("executable", "run.sh"), *definitions],
            arch="X86_64",
            opsys="LINUX",
            filesystem_domain="here",
        )
        submit_file = read_submit(text, "job.sub", context._replace(**changes))
        clusters = submit_file.clusters(itertools.count(1).__next__, template_after)
        self.warnings = [str(notice) for notice in submit_file.warnings]
        return clusters

    def jobs(self, text, **changes):
        return [job for cluster in self.clusters(text, **changes) for job in cluster.jobs()]

    def job(self, text, **changes):
        [job] = self.jobs(text, **changes)
        return job
