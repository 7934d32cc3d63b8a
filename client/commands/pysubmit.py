"""Submits jobs, as condor_submit does."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import sys
import time
from collections.abc import Iterator
from typing import TextIO

from pybatchd.common import textfile
from pybatchd.common.base.errors import Location, Notice, UserError
from pybatchd.common.classad.literals import quote_line_form
from pybatchd.common.config import Config, load_config
from pybatchd.common.submit import MAX_JOBS, Cluster, Context, SubmitFile, read_submit, submit_context
from pybatchd.common.submit.batch_values import awaited_clusters
from pybatchd.common.submit.submit_file import queue_arguments
from pybatchd.common.submit.values import unquoted
from pybatchd.jobs.submit import queue_files
from pybatchd.rpc.connect import Target
from pybatchd.terminal.cli import Arguments, Command, Flag, Given, warn
from pybatchd.terminal.target import TARGET_FLAGS, target_from

COMMAND = Command(
    "pysubmit",
    "[options] [name=value ...] [FILE ...]",
    "Queue the jobs of submit files, all or none. Without a FILE, or with -, read standard input.",
    "pysubmit job.sub\npysubmit -dry-run:full - job.sub\npysubmit shell=date output=date.txt -queue 1",
    [
        Flag("verbose", "show each job's attributes", group="report"),
        Flag("terse", "print only the first and last job id of each cluster", group="report"),
        Flag("append", "add a line just before each queue statement", "LINE"),
        Flag("batch-name", "name the batch in pyq", "NAME"),
        Flag("batch-id", "group these jobs with others of the same id", "ID"),
        Flag("after", "start once this cluster or DAG has succeeded; may be repeated", "ID"),
        Flag("after-any", "start once this cluster or DAG has ended; may be repeated", "ID"),
        Flag("queue", "the queue statement, for a file without one; put it last", "ARGUMENTS..."),
        Flag("file", "a submit file, even if its name has an equals sign", "FILE"),
        Flag("dry-run", "write the jobs to FILE (- is stdout); :full gives whole ads", "FILE", (), True),
        Flag("dump", "write whole ads to FILE, and queue nothing", "FILE", excludes=("dry-run",)),
        Flag("disable", "do not check that inputs can be read and outputs written"),
        Flag("unused", "warn of unused macros (always done)"),
        Flag("factory", "use late materialization for a large cluster (always done)"),
        Flag("maxjobs", "refuse a submit of more jobs than this", "N"),
        Flag("single-cluster", "refuse a submit of more than one cluster"),
        Flag("allow-crlf-script", "accept a script that has Windows line ends"),
        Flag("spool", "send the inputs to the schedd now, and keep the outputs there for pytransfer_data"),
        Flag("remote", "submit to this schedd, with -spool", "SCHEDD"),
        Flag(
            "interactive",
            "wait for a slot, and open a shell there in place of the executable",
            excludes=("report", "dry-run", "dump"),
        ),
        *TARGET_FLAGS,
    ],
)

_DASH = "-"
_MACRO_NAME = re.compile(r"[A-Za-z0-9_./]+")


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    arguments = _with_dump_as_dry_run(arguments)
    target = target_from(arguments)
    remote = arguments.value("remote")
    if remote and target.name not in ("", remote):
        raise UserError("-remote and -name name different schedds.", "Give only one of them.")
    target = target._replace(name=remote or target.name)
    is_spooled = arguments.has("spool") or arguments.has("remote") or target.is_remote_user
    names = [word for word in arguments.words if "=" not in word] + arguments.values("file")
    _check_dry_run(arguments, names)
    config = load_config(target.home.path, "SUBMIT")
    context = _context(arguments, config)._replace(spool=is_spooled)
    if arguments.has("interactive"):
        from pybatchd.commands.running.interactive_submit import submit_interactive

        return submit_interactive(target, names, context, _read_files)
    files = _read_files(names, context)
    warnings: list[tuple[str, str]] = []

    def check(clusters: list[Cluster]) -> None:
        if len(clusters) > 1 and arguments.has("single-cluster"):
            raise UserError(f"these jobs make {len(clusters)} clusters.", "Leave out -single-cluster.")

    if arguments.has("dry-run"):
        next_id = itertools.count(1).__next__
        clusters, is_whole = [cluster for file in files for cluster in file.clusters(next_id)], True
        check(clusters)
    else:
        clusters, is_whole = queue_files(
            target, files, is_spooled=is_spooled, check=check, on_warning=lambda *each: warnings.append(each)
        )
    # Programs such as Nextflow merge both streams and take the first word as the job's id.
    _report(clusters, arguments, from_dash=_DASH in names)
    sys.stdout.flush()
    for file in files:
        for notice in file.warnings:
            warn(notice)
        for name in file.overridden_definitions():
            problem = f"{name} from the command line has no effect, because the file sets it too."
            warn(Notice(problem, f"To override the file, write -append {name}=VALUE."))
    if not (target.name or is_spooled or arguments.has("dry-run")):
        _warn_of_unsent_notifications(clusters, config)
    if warnings:
        _show_schedd_warnings(target, warnings)
    return 0 if is_whole else 1


def _with_dump_as_dry_run(arguments: Arguments) -> Arguments:
    flags = [
        Given("dry-run", each.values, "full") if each.name == "dump" else each for each in arguments.flags
    ]
    return Arguments(flags, arguments.words, debug=arguments.debug)


def _show_schedd_warnings(target: Target, warnings: list[tuple[str, str]]) -> None:
    """Print the warnings. For a job that a provisioner may find a machine for, print its note instead."""
    from pybatchd.jobs.services import provisioner_notes
    from pybatchd.terminal.display import printable

    notes = provisioner_notes(target, [job for job, _ in warnings if job])
    for job, warning in warnings:
        if job in notes:
            print(
                f"Job {job} fits no machine that the pool has now. {printable(notes[job])}", file=sys.stderr
            )
        else:
            warn(Notice("\n".join(map(printable, warning.splitlines()))))


def _warn_of_unsent_notifications(clusters: list[Cluster], config: Config) -> None:
    is_wanted = any(job.get("JobNotification") for each in clusters for job in (each.ad.own(), *each.procs))
    if is_wanted and not (config.text("MAIL") or config.text("NOTIFY_HOOK")):
        problem = "No notification will be sent, since the pool has neither MAIL nor NOTIFY_HOOK."
        warn(Notice(problem, "Set one, or follow the job with pywait."))


def _check_dry_run(arguments: Arguments, names: list[str]) -> None:
    for flag in arguments.flags:
        if flag.letters not in ("", "full"):
            raise UserError(f'-dry-run has no option "{flag.letters}".', "Write -dry-run or -dry-run:full.")
    output = arguments.value("dry-run")
    if output is None or output == _DASH:
        return
    if not (names or arguments.has("queue")) or not _may_be_overwritten(output):
        raise UserError(
            f'a dry run would overwrite "{output}", which may be a submit file or other work of yours.',
            "Name a new file for the output first, or - as in `pysubmit -dry-run - job.sub`.",
        )


def _may_be_overwritten(path: str) -> bool:
    """Whether the file is absent, is empty, or holds the ads of an earlier dry run."""
    if not os.path.isfile(path):
        return True
    with open(path, "rb") as stream:
        head = stream.read(2**23)
    return not head.strip() or re.search(rb"(?m)^ClusterId ?= ?\d+\r?$", head) is not None


def _context(arguments: Arguments, config: Config) -> Context:
    appended, queue = _extra_lines(arguments)
    most = arguments.integer("maxjobs", least=-1) or MAX_JOBS
    return submit_context(config, os.getcwd(), dict(os.environ), time.time())._replace(
        definitions=[_definition(word) for word in arguments.words if "=" in word],
        appended=appended,
        check_files=not arguments.has("dry-run"),
        always_check_collisions=True,
        trust_files=arguments.has("disable"),
        queue=queue,
        read_stdin=_read_stdin,
        max_jobs=most if 0 < most < MAX_JOBS else MAX_JOBS,
        allow_crlf_script=arguments.has("allow-crlf-script"),
    )


def _extra_lines(arguments: Arguments) -> tuple[list[str], str | None]:
    """Return the lines to append, and the arguments of the command line's queue statement."""
    appended = []
    queues = [" ".join(flag.values) for flag in arguments.flags if flag.name == "queue"]
    for line in arguments.values("append"):
        queue = queue_arguments(line)
        if queue is None:
            appended.append(line)
        else:
            queues.append(queue)
    if len(queues) > 1:
        raise UserError("the command line has more than one queue statement.", "Put them in a file.")
    for flag, attribute in (("batch-name", "JobBatchName"), ("batch-id", "JobBatchId")):
        if text := arguments.value(flag):
            appended.append(f"MY.{attribute} = {quote_line_form(unquoted(text))}")
    for flag, keyword in (("after", "after"), ("after-any", "after_any")):
        if given := arguments.values(flag):
            if not all(map(str.strip, given)):
                # An empty shell variable must not let the jobs start at once.
                raise UserError(f"-{flag} was given an empty id.", f"Write it as in -{flag} 12.")
            appended.append(f"{keyword} = $({keyword}:) {awaited_clusters(' '.join(given))}")
    return appended, queues[0] if queues else None


def _definition(word: str) -> tuple[str, str]:
    name, _, value = word.partition("=")
    if not _MACRO_NAME.fullmatch(name.strip()):
        raise UserError(
            f'"{name}" cannot be a name on the command line.',
            "Write name=value, or MY.Name=value for an attribute. For a file with = in its name, use -file.",
        )
    return name.strip(), value.strip()


def _read_files(names: list[str], context: Context) -> list[SubmitFile]:
    if not names and context.queue is not None and (context.definitions or context.appended):
        return [read_submit("", "<command line>", context)]
    files = []
    for name in names or [_DASH]:
        if name == _DASH:
            files.append(read_submit(_read_stdin(), "<stdin>", context._replace(read_stdin=None)))
        else:
            files.append(read_submit(textfile.read_text(name, "submit file"), name, context))
        if (jobs := sum(file.jobs for file in files)) > context.max_jobs:
            problem = f"the files make {jobs:,} jobs, more than the limit of {context.max_jobs:,}."
            raise UserError(problem, "Submit them one by one.")
    return files


def _read_stdin() -> str:
    data = sys.stdin.buffer.read(textfile.MAX_FILE_BYTES + 1) if sys.stdin else b""
    if len(data) > textfile.MAX_FILE_BYTES:
        problem = f"The input is larger than the limit of {textfile.MAX_FILE_BYTES >> 20} MiB."
        raise UserError(problem, "Split it.", Location("<stdin>"))
    return textfile.decode(data)


def _report(clusters: list[Cluster], arguments: Arguments, *, from_dash: bool) -> None:
    terse = arguments.has("terse")
    verbose = arguments.has("verbose") or (from_dash and not terse)
    banner = not terse and not from_dash
    dot = "" if terse or verbose else "."
    output = arguments.value("dry-run")
    full = any(flag.letters for flag in arguments.flags)
    if banner:
        sys.stdout.write("Dry-Run job(s)" if output else "Submitting job(s)")
    if output and not full:
        _list_as_sent(clusters, output, dot)
    else:
        sys.stdout.write(dot * sum(len(cluster.procs) for cluster in clusters))
    if verbose:
        for cluster, proc, text in _in_full(clusters):
            sys.stdout.write(f"\n** Proc {cluster}.{proc}:\n{text}")
    if banner:
        print()
    for id_, size in [] if verbose else [(each.id, each.size) for each in clusters]:
        summary = f"{size} job(s) {'dry-run' if output else 'submitted'} to cluster {id_}."
        print(f"{id_}.0 - {id_}.{size - 1}" if terse else summary)
    if output and full:
        with _opened(output) as stream:
            for index, (_, _, text) in enumerate(_in_full(clusters)):
                stream.write(f"\n{text}" if index or output == _DASH else text)
    if verbose:
        print()


def _list_as_sent(clusters: list[Cluster], output: str, dot: str) -> None:
    from pybatchd.terminal.submit_listing import as_sent

    with _opened(output) as stream:
        for text in itertools.chain.from_iterable(map(as_sent, clusters)):
            stream.write(f"\n{text}")
            sys.stdout.write(dot)


def _in_full(clusters: list[Cluster]) -> Iterator[tuple[int, int, str]]:
    from pybatchd.terminal.submit_listing import in_full

    for cluster in clusters:
        for proc, text in enumerate(in_full(cluster)):
            yield cluster.id, proc, text


def _opened(output: str) -> contextlib.AbstractContextManager[TextIO]:
    if output == _DASH:
        return contextlib.nullcontext(sys.stdout)
    return open(output, "w", encoding="utf-8", errors="surrogateescape")
