"""Runs a command in the pool as if it ran here."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import sys
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

from pybatchd.api.pool import Pool
from pybatchd.api.values import Raw, Value, keyword_of, submit_text
from pybatchd.commands.running.active_jobs import LOOK_INTERVAL_S, ActiveJobs
from pybatchd.commands.running.command_line import with_separator
from pybatchd.commands.running.signals import Interrupted, Signals
from pybatchd.commands.running.stdin_feeder import Feeder, has_input, is_input_redirected
from pybatchd.commands.running.streams import InputLines
from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.platform.account import user_data_folder
from pybatchd.common.platform.shells import PLACEHOLDER
from pybatchd.common.pool.home import Home, find_home
from pybatchd.rpc.connect import Target
from pybatchd.terminal.cli import Arguments, Command, Flag, warn
from pybatchd.terminal.display import printable

COMMAND = Command(
    "pyrun",
    "[options] -- COMMAND [ARGUMENT ...]",
    "Run a command in the pool with this input, show its output as it comes, and exit with its status.\n"
    "With -j, run one for each line of standard input: the line replaces {}, or else is added at the end.\n"
    "Ctrl-C removes the jobs.",
    "pyrun -- python train.py --rate 0.1\nls *.csv | pyrun -j 8 -set request_memory=2G -- gzip\n"
    "pyrun -pty -set request_gpus=1",
    [
        Flag(
            "jobs", "one job for each line of standard input, this many at a time; 0 means 1000", "N", ("j",)
        ),
        Flag("set", "a line of a submit file, such as request_cpus=4", "KEYWORD=VALUE"),
        Flag(
            "detach", "print the job's id and exit; keep its output with -set output=FILE", excludes=("jobs",)
        ),
        Flag(
            "no-stdin",
            "leave standard input unread, as in a `while read` loop",
            aliases=("n",),
            excludes=("jobs",),
        ),
        Flag(
            "pty",
            "give the command a terminal; without a command, open a shell",
            excludes=("jobs", "detach", "no-stdin"),
        ),
    ],
)

MAX_AT_ONCE = 1000
_NOT_FOUND = 127
_PLACE = "{}"
_FROM_THE_COMMAND = ("executable", "arguments", "shell")
_FOR_STREAMING = (
    "output",
    "error",
    "stream_output",
    "stream_error",
    "transfer_output",
    "transfer_error",
    "hold",
)
_KEYWORD_OF_ATTRIBUTE = {
    "+cmd": "executable",
    "+args": "arguments",
    "+arguments": "arguments",
    "+out": "output",
    "+err": "error",
}
_TAKES_INPUT = "+InputFromClient"


def main(argv: Sequence[str] | None = None) -> int:
    return COMMAND.run(_run, with_separator(COMMAND, sys.argv[1:] if argv is None else argv))


def _run(arguments: Arguments) -> int:
    if arguments.has("pty"):
        return _run_on_terminal(arguments)
    if not arguments.words:
        raise UserError("name the command to run.", "For example: pyrun -- echo hello")
    if sys.stderr is None:
        raise UserError("standard error is closed.", "Send it to /dev/null instead.")
    at_once, home = arguments.integer("jobs"), find_home()
    if Target(home).is_remote_user:
        raise UserError("pyrun needs its files on the schedd's host.", "Use pysubmit from here.")
    name, *words = arguments.words
    settings = _settings(arguments)
    # An image has its own programs.
    is_in_image = not {"container_image", "docker_image"}.isdisjoint(settings)
    is_installed_there = is_in_image and (os.path.isabs(name) or not os.path.dirname(name))
    if (program := name if is_installed_there else shutil.which(name)) is None:
        print(f"pyrun: {printable(name)}: command not found, or not executable.", file=sys.stderr)
        return _NOT_FOUND
    keywords = _keywords(program, is_in_image, is_installed_there or os.path.isabs(program)) | settings
    passes_input = at_once is None and not arguments.has("no-stdin") and "input" not in settings
    warnings.showwarning = lambda message, *_, **__: warn(Notice(str(message)))
    with Pool(home.path) as pool:
        if arguments.has("detach"):
            if passes_input and is_input_redirected():
                warn(
                    Notice(
                        "a detached job does not get standard input.", "Give -set input=FILE, or -no-stdin."
                    )
                )
            print(*pool.submit(None, items=[{"arguments": words}], count=None, **keywords).ids)
            return 0
        keywords |= {"stream_output": True, "stream_error": True}
        if passes_input and has_input():
            keywords[_TAKES_INPUT] = True
        return _run_attached(pool, keywords, words, at_once)


def _run_on_terminal(arguments: Arguments) -> int:
    from pybatchd.commands.running.interactive import INTERACTIVE_LINES, run_interactive_job

    settings, target = _settings(arguments), Target(find_home())
    if "input" in settings:
        raise UserError("with -pty, the input is the terminal.", "Leave out -set input.")
    is_in_image = not {"container_image", "docker_image"}.isdisjoint(settings)
    keywords = _keywords(PLACEHOLDER[0], is_in_image, is_installed=True)
    keywords |= {"batch_name": f"pyrun -pty ({os.getpid()})"}
    # A script of the user's has to be in the sandbox, and under the name by which it is run.
    words = arguments.words[:]
    if words and os.path.dirname(words[0]) and not os.path.isabs(words[0]) and shutil.which(words[0]):
        keywords |= {"executable": words[0], "transfer_executable": Raw("")}
        name, path = shlex.quote(f"./{os.path.basename(words[0])}"), shlex.quote(words[0])
        line = f'if [ -e {path} ]; then set {path}; else set {name}; fi; exec "$1" {shlex.join(words[1:])}'
    else:
        line = shlex.join(words)
    keywords |= settings | {name: Raw(text) for name, text in INTERACTIVE_LINES.items()}
    warnings.showwarning = lambda message, *_, **__: warn(Notice(str(message)))

    def submit() -> str:
        with Pool(target.home.path) as pool:
            return pool.submit(None, items=None, count=None, **keywords).ids[0]

    return run_interactive_job("pyrun", target, submit, line, wants_terminal=True)


def _keywords(program: str, is_in_image: bool, is_installed: bool) -> dict[str, Value]:
    return {
        "executable": program,
        # An installed program exists on each host, so only a script of the user's is transferred.
        "transfer_executable": False if is_installed else Raw(""),
        "getenv": Raw("*, !PATH, !HOME") if is_in_image else True,
        "batch_name": f"pyrun {printable(os.path.basename(program))} ({os.getpid()})",
    }


def _settings(arguments: Arguments) -> dict[str, Value]:
    keywords: dict[str, Value] = {}
    reserved = _FROM_THE_COMMAND + (() if arguments.has("detach") else _FOR_STREAMING)
    for setting in arguments.values("set"):
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise UserError(f'-set needs KEYWORD=VALUE, not "{setting}".', "For example: -set request_cpus=4")
        attribute = name.lower().replace("my.", "+", 1)
        if (_KEYWORD_OF_ATTRIBUTE.get(attribute) or keyword_of(name)) in reserved or name in (
            "items",
            "count",
        ):
            raise UserError(f"pyrun sets {name} itself.", "Write a submit file, and use pysubmit.")
        keywords[keyword_of(name) or name] = Raw(text)
    return keywords


def _run_attached(pool: Pool, keywords: dict[str, Value], words: list[str], at_once: int | None) -> int:
    home, signals = Home(pool.home), Signals()
    # One connection serves everything, since an account may have only so many.
    client = pool._client
    with client.using():
        # Without a pool this fails at once, whereas a later outage is waited out.
        pass
    with _folder_for_output(home) as folder:
        feeder = Feeder(client.target, Path(folder)) if _TAKES_INPUT in keywords else None
        most = 1 if at_once is None else min(at_once or MAX_AT_ONCE, MAX_AT_ONCE)
        jobs = ActiveJobs(pool, client, keywords, Path(folder), signals, feeder, most)
        try:
            if at_once is None:
                jobs.start([("", words)])
            else:
                _start_for_each_line(jobs, words)
            while jobs:
                jobs.advance()
        except Interrupted as interruption:
            return interruption.exit_status
        finally:
            if feeder:
                feeder.close()
            with contextlib.suppress(Interrupted), signals.deferred():
                jobs.remove_all()
            with contextlib.suppress(Interrupted, OSError):
                jobs.show_last_output()
    return jobs.exit_status


def _folder_for_output(home: Home) -> tempfile.TemporaryDirectory[str]:
    """Make a folder for the jobs' output. It is not in /tmp, which other hosts do not share."""
    parent = Path(user_data_folder()) if home.is_system else home.run_folder
    parent.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(prefix="pyrun-", dir=parent, ignore_cleanup_errors=True)


def _start_for_each_line(jobs: ActiveJobs, words: list[str]) -> None:
    template = words if any(_PLACE in word for word in words) else [*words, _PLACE]
    lines = InputLines()
    while not lines.has_ended:
        commands = []
        for line in lines.take(jobs.room, 0 if jobs else LOOK_INTERVAL_S):
            arguments = [word.replace(_PLACE, line) for word in template]
            try:
                submit_text("arguments", arguments)
            except UserError as error:
                jobs.refuse(line, error.problem)
            else:
                commands.append((line, arguments))
        if commands:
            jobs.start(commands)
        if jobs:
            jobs.advance(lambda: jobs.room > 0 and lines.has_more)
