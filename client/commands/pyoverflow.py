"""Borrows a Slurm cluster for the jobs that the pool has no room for."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from pybatchd.common.base.errors import UserError
from pybatchd.terminal.cli import Arguments, Command, Flag

_EXAMPLE = "pyoverflow add slurm --time-limit 1h --max-workers 20 -- --partition=short -c 16 --mem=32G"
COMMAND = Command(
    "pyoverflow",
    "add slurm ... | list | remove ID",
    "Borrow a Slurm cluster: while jobs are idle, submit workers that join the pool and run them.\n"
    "`pyoverflow VERB --help` describes each verb.",
    f"{_EXAMPLE}\npyoverflow list\npyoverflow remove --all",
)
ADD = Command(
    "pyoverflow add",
    "slurm --time-limit TIME [options] [-- SBATCH_OPTIONS]",
    "Submit workers through sbatch while idle jobs could use them. This opens the pool to other hosts.",
    _EXAMPLE,
    [
        Flag("time-limit", "how long each worker may run, such as 90m, 4h or 2d", "TIME"),
        Flag("max-workers", "how many workers may be queued or running at once (default 1)", "N"),
        Flag("idle-timeout", "a worker leaves after this long without a job (default 5m)", "TIME"),
        Flag("users", "whose jobs the workers run, or * for everybody's (default: yours)", "NAME,..."),
        Flag("may-act-as-me", "agree that those users' jobs run under your account", needs=("users",)),
        Flag("via", "run Slurm's commands behind this prefix, such as 'ssh login-node'", "COMMAND"),
        Flag("python", "the nodes' Python with pybatchd (default: this one; with --via, python3)", "PATH"),
        Flag("start-hook", "bash commands to run before a worker; jobs get what they export", "TEXT"),
        Flag("stop-hook", "bash commands to run after a worker", "TEXT"),
        Flag("config", "further settings for the workers", "FILE"),
    ],
)
LIST = Command(
    "pyoverflow list",
    "[ID...] [--json]",
    "Show each borrowing's workers, its last error, and why it submits no more.",
    "pyoverflow list",
    [Flag("json", "print an array with an object for each borrowing")],
)
REMOVE = Command(
    "pyoverflow remove",
    "ID... | --all",
    "End a borrowing and cancel its workers. Their jobs go back to the queue.",
    "pyoverflow remove 12",
    [Flag("all", "remove all of your borrowings")],
)


def _refuse(arguments: Arguments) -> int:
    raise UserError("give add, list or remove first.", "`pyoverflow --help` shows examples.")


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    verb = words[0].lower() if words else ""
    if verb == "add":
        from pybatchd.overflow.add import add

        end = words.index("--") if "--" in words else len(words)
        return ADD.run(lambda arguments: add(arguments, words[end + 1 :]), words[1:end])
    if verb in ("list", "remove"):
        from pybatchd.overflow import list_and_remove

        command, action = (LIST, list_and_remove.show) if verb == "list" else (REMOVE, list_and_remove.remove)
        return command.run(action, words[1:])
    return COMMAND.run(_refuse, words)
