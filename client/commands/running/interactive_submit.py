"""`pysubmit -interactive`: one job from a submit file, with a shell in place of its executable."""

from __future__ import annotations

from collections.abc import Callable

from pybatchd.commands.running.interactive import INTERACTIVE_LINES, run_interactive_job
from pybatchd.commands.running.shell import is_on_terminal
from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.platform.shells import PLACEHOLDER
from pybatchd.common.submit import Cluster, Context, SubmitFile, read_submit
from pybatchd.jobs.submit import queue_files
from pybatchd.rpc.connect import Target
from pybatchd.terminal.cli import warn
from pybatchd.terminal.display import printable

_DEFAULT_PROGRAM = f"""if ! defined executable
if ! defined shell
executable = {PLACEHOLDER[0]}
transfer_executable = false
endif
endif"""


def submit_interactive(
    target: Target, names: list[str], context: Context, read: Callable[[list[str], Context], list[SubmitFile]]
) -> int:
    if len(names) > 1 or "-" in names:
        raise UserError("-interactive reads one submit file at most, and not from standard input.")
    lines = [f"{name} = {text}" for name, text in INTERACTIVE_LINES.items()]
    context = context._replace(appended=[*context.appended, *lines, _DEFAULT_PROGRAM])
    files = read(names, context) if names else [read_submit("", "<command line>", context)]

    def keep_first_job(clusters: list[Cluster]) -> None:
        if not clusters:
            raise UserError("the file queues no job.", "Check the number after `queue`.")
        if (count := sum(each.size for each in clusters)) > 1:
            warn(Notice(f"The file makes {count:,} jobs, and only the first is submitted."))
        clusters[:] = [clusters[0]._replace(procs=clusters[0].procs[:1], templates=[])]
        if outputs := clusters[0].ad.string("TransferOutput"):
            clusters[0].ad["OptionalOutput"] = outputs

    def submit() -> str:
        receipt = queue_files(
            target,
            files,
            is_spooled=context.spool,
            check=keep_first_job,
            on_warning=lambda _, warning: warn(Notice(printable(warning))),
        )
        for notice in files[0].warnings:
            warn(notice)
        print(f"1 job(s) submitted to cluster {receipt.clusters[0].id}.", flush=True)
        return f"{receipt.clusters[0].id}.0"

    return run_interactive_job("pysubmit", target, submit, "", is_on_terminal())
