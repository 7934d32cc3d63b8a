"""Stands in for condor_reschedule, which scripts call to shorten HTCondor's wait for a round of matching."""

from __future__ import annotations

from pybatchd.jobs.schedd_client import open_schedd
from pybatchd.terminal.cli import Arguments, Command
from pybatchd.terminal.target import TARGET_FLAGS, target_from

COMMAND = Command(
    "pyreschedule",
    "[options]",
    "Check that the schedd answers. Matching needs no push: it starts whenever a job or a slot changes.",
    "pyreschedule",
    TARGET_FLAGS,
)


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    arguments.refuse_words("Name another schedd with -name.")
    with open_schedd(target_from(arguments)) as client:
        print(f"The schedd {client.schedd_name} is up, and its idle jobs are matched without delay.")
    return 0
