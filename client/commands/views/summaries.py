"""`pyhistory -summary`: finds the batches that a command line means, and prints their summaries."""

from __future__ import annotations

import time
from itertools import islice

from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.account import account_name
from pybatchd.common.pool.batch_summary import summary_text
from pybatchd.common.protocol.messages.batches import FindBatches, SummarizeBatch
from pybatchd.common.protocol.messages.queue import Selection
from pybatchd.jobs.batch_queries import batches_of, find_batches
from pybatchd.jobs.schedd_client import ScheddClient
from pybatchd.terminal.display import printable


def print_summaries(clients: list[ScheddClient], selection: Selection, name: str | None) -> None:
    """Sum up the batch of each named cluster, and the latest batch of each owner or of the name."""
    if job := next((each for each in selection.ids if "." in each), None):
        raise UserError(
            f"a summary is of a whole batch, and {job} is not one.",
            f"Name its cluster, {job.partition('.')[0]}.",
        )
    if selection.ids and name is not None:
        raise UserError("with -summary, give either clusters or -batch-name.")
    clusters, texts = list(map(int, selection.ids)), list[str]()
    owners = selection.owners or ([] if clusters else [account_name() if name is None else ""])
    unknown = set(clusters)
    for client in clients:
        unknown -= batches_of(client, clusters, each_alone=True).keys()
        batches = [
            *batches_of(client, clusters),
            *(each for owner in owners for each in _latest(client, owner, name)),
        ]
        heading = f"-- Schedd: {printable(client.schedd_name)}\n" * (len(clients) > 1)
        texts += (
            heading + summary_text(client.ask(SummarizeBatch(each)), client.ask, time.time())
            for each in dict.fromkeys(batches)
        )
    if texts:
        print("\n\n".join(texts))
    if unknown:
        raise UserError(
            f"there is no record of cluster {min(unknown)}.", "`pyq` and `pyhistory` list the jobs."
        )
    if not texts:
        named = "" if name is None else f' named "{printable(name)}"'
        raise UserError(f"there is no batch{named}{' of ' * any(owners)}{', '.join(owners)}.")


def _latest(client: ScheddClient, owner: str, name: str | None) -> list[int]:
    batches = find_batches(client, FindBatches(name or "", owner.partition("@")[0], limit=10))
    return list(islice((batch.id for batch in batches if name in (None, batch.name)), 1))
