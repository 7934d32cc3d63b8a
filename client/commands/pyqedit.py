"""Changes attributes of queued jobs."""

from __future__ import annotations

import re
import sys

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.ids import parse_job_spans
from pybatchd.common.protocol.messages.queue import EditJobs
from pybatchd.jobs.batch_queries import batches_of
from pybatchd.jobs.schedd_client import open_schedd
from pybatchd.jobs.selection import ALL_FLAG, CONSTRAINT_FLAG, require_selection
from pybatchd.terminal.cli import Arguments, Command, Flag, say
from pybatchd.terminal.fields import is_attribute_name
from pybatchd.terminal.target import TARGET_FLAGS, target_from

COMMAND = Command(
    "pyqedit",
    "[options] [CLUSTER[-LAST] | CLUSTER.PROC[-LAST]]... [OWNER] NAME VALUE [NAME VALUE | NAME=VALUE]...",
    "Change queued jobs. A name is a submit keyword, whose value is written as in a submit file, or an "
    "attribute, whose value is a ClassAd expression. +Name is always an attribute.",
    "pyqedit 12 request_memory 4G\npyqedit 12.0 +Project '\"genome\"'",
    [ALL_FLAG, CONSTRAINT_FLAG, Flag("owner", "the jobs of this owner", "OWNER"), *TARGET_FLAGS],
)
_USAGE = "For example: pyqedit 12 request_memory 4G"


def _split_words(arguments: Arguments) -> tuple[list[str], list[str]]:
    """Split the words into selectors and edits. The first is an owner only if nothing else selects jobs."""
    words = arguments.words
    count = next((index for index, word in enumerate(words) if not parse_job_spans(word)), len(words))
    if count == 0 and not any(map(arguments.has, ("all", "constraint", "owner"))):
        count = 1
    return words[:count] + arguments.values("owner"), words[count:]


def _read_pairs(words: list[str]) -> list[tuple[str, str]]:
    pairs = []
    unread = iter(words)
    for word in unread:
        name, equals, attached = word.partition("=")
        name = name.strip()
        if not is_attribute_name(re.sub(r"(?i)^(\+|my\.)", "", name)):
            raise UserError(f"{name[:80]!r} is not the name of an attribute.", _USAGE)
        text = attached if equals else next(unread, None)
        if text == "=" and not equals:
            text = next(unread, None)
        if text is None:
            raise UserError(f"{name} needs a value.", _USAGE)
        pairs.append((name, text))
    if not pairs:
        raise UserError("no attribute was named.", _USAGE)
    return pairs


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    from pybatchd.common.submit.editing import edits_for

    selectors, words = _split_words(arguments)
    pairs = _read_pairs(words)
    edits = [edits_for(name, text) for name, text in pairs]
    changes = {name: value for edit in edits for name, value in edit.items()}
    selection = require_selection(arguments, selectors)
    keywords = [name for name, _ in pairs]
    with open_schedd(target_from(arguments)) as client:
        client.check_selection(arguments)
        missing = client.unmatched_names(selection)
        if list(changes) == ["JobMaxRunning"]:
            # The cap of a cluster that has ended still applies to its queued reruns.
            ended = batches_of(client, map(int, filter(str.isdecimal, missing)), each_alone=True)
            rerun = {str(cluster) for cluster, its in ended.items() if its.queued_clusters}
            missing = [name for name in missing if name not in rerun]
        with client.using() as schedd:
            answer = schedd.ask(EditJobs(selection, ClassAd(changes), keywords=keywords))
    matching = answer.changed + answer.already_so
    if not matching and answer.wrong_status:
        raise UserError("no job was changed.", " ".join(answer.notes))
    if not matching:
        raise UserError(
            "no job that can be edited matches, so no attribute was set.", "`pyq` lists the jobs."
        )
    for edit in edits:
        print(f'Set attribute "{next(iter(edit))}" for {matching} matching jobs.')
    if answer.wrong_status:
        print(f"{answer.wrong_status} other matching jobs were left as they were.", file=sys.stderr)
    for note in answer.notes:
        print(note, file=sys.stderr)
    for name in missing:
        say(COMMAND.name, f"no queued job matches {name}.")
    return 1 if missing else 0
