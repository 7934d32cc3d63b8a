"""Runs a shell or a command inside a running job, as condor_ssh_to_job does."""

from __future__ import annotations

import select
import sys
from collections.abc import Sequence
from itertools import takewhile

from pybatchd.commands.running.command_line import with_separator
from pybatchd.commands.running.port_forwarding import parse_forward, start_forwarding
from pybatchd.commands.running.shell import NO_STATUS, is_on_terminal, run_in_job
from pybatchd.common.base.errors import UserError
from pybatchd.common.job.streams import parse_stream_target
from pybatchd.common.protocol.messages.streams import StreamUse
from pybatchd.jobs.streams import Stream, open_stream
from pybatchd.rpc.connect import Target
from pybatchd.terminal.cli import Arguments, Command, Flag, say
from pybatchd.terminal.target import TARGET_FLAGS, target_from

COMMAND = Command(
    "pyssh_to_job",
    "[options] JOB[.NODE] [COMMAND ...]",
    "Run a shell or a command inside a running job, and exit with its status, or with 255 if that fails.\n"
    "As with ssh, the command's words are joined, and a shell in the job reads them.",
    "pyssh_to_job 12.0\npyssh_to_job 12.0 nvidia-smi\npyssh_to_job -L 8888 12.0\n"
    "rsync -a -e pyssh_to_job 12.0:results .",
    [
        Flag("local-port", "let a port of this host reach one in the job", "[LOCAL_PORT:]PORT", ("L",)),
        Flag("tty", "give the command a terminal, as a shell gets by default", aliases=("t",)),
        *TARGET_FLAGS,
        Flag("no-stdin", "leave standard input unread, as in a `while read` loop"),
        Flag("auto-retry", "wait for the job to start, and say why it waits"),
        Flag("remove-on-interrupt", "remove the job if the wait is interrupted", needs=("auto-retry",)),
    ],
)
# Flags are read in any letter case, so these flags of ssh would be taken for ours.
_OTHER_FLAGS_OF_SSH = {
    "-T": "It gives no terminal if a command is named.",
    "-N": "Give -L with -no-stdin.",
    "-l": "The account is the job's own.",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = with_separator(COMMAND, sys.argv[1:] if argv is None else argv, words_before=1)
    for word in takewhile("--".__ne__, words):
        if word in _OTHER_FLAGS_OF_SSH:
            say(COMMAND.name, f'"{word}" is not a supported option. {_OTHER_FLAGS_OF_SSH[word]}')
            return 1
    return COMMAND.run(_enter, words)


def _enter(arguments: Arguments) -> int:
    if not arguments.words:
        raise UserError("no job was named.", "Give its id first, as in `pyssh_to_job 12.0`.")
    name, line = arguments.words[0], " ".join(arguments.words[1:])
    job_id = str(parse_stream_target(name)[0])
    forwards, target = list(map(parse_forward, arguments.values("local-port"))), target_from(arguments)
    reads_input = not arguments.has("no-stdin")
    try:
        stream = _wait(arguments, target, name, job_id) if arguments.has("auto-retry") else None
        stream = stream or open_stream(target, name, StreamUse.SHELL)
        for forward in forwards:
            start_forwarding(target, name, forward, stream.opened.network)
        if forwards and not (line or (reads_input and is_on_terminal())):
            stream.connection.close()
            return _wait_for_end(target, name)
        wants_terminal = arguments.has("tty") or (not line and reads_input and is_on_terminal())
        return run_in_job(stream, line, wants_terminal, reads_input)
    except UserError as error:
        print(f"{COMMAND.name}: {error}", file=sys.stderr)
        return NO_STATUS


def _wait(arguments: Arguments, target: Target, name: str, job_id: str) -> Stream:
    from pybatchd.commands.running.interactive import remove_job, wait_for_stream
    from pybatchd.jobs.schedd_client import ScheddClient

    with ScheddClient(target) as client:
        try:
            return wait_for_stream(COMMAND.name, client, name, job_id)
        except KeyboardInterrupt:
            if arguments.has("remove-on-interrupt"):
                remove_job(COMMAND.name, client, job_id)
            raise


def _wait_for_end(target: Target, name: str) -> int:
    """Only forward ports, until the run has ended. A stream that asks for nothing closes then."""
    with open_stream(target, name, StreamUse.OUTPUT).connection as idle:
        select.select([idle], [], [])
    raise UserError("the job has ended, or the connection to it broke.")
