"""The stored templates, from which a large cluster's jobs are made, in the queue and in history."""

from __future__ import annotations

import sqlite3
from bisect import bisect_right

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.frames import unpack
from pybatchd.common.protocol.messages.templates import Template
from pybatchd.common.protocol.records import to_record
from pybatchd.daemons.schedd.model.job_factory import JobFactory
from pybatchd.daemons.schedd.settings import SubmitRequirement
from pybatchd.daemons.schedd.store.formats import UNREADABLE


def load_factories(db: sqlite3.Connection, cluster_ad: ClassAd) -> list[JobFactory]:
    query = "SELECT first, count, schedd, record, rules FROM templates WHERE cluster = ? ORDER BY first"
    factories = []
    for first, count, schedd, record, stored_rules in db.execute(query, (cluster_ad["ClusterId"],)):
        try:
            template = to_record(Template, unpack(record))
            rules = [to_record(SubmitRequirement, each) for each in unpack(stored_rules)]
        except UNREADABLE:
            # With an empty template, each job is held when it is materialized.
            template, rules = Template(first, count), []
        factories.append(JobFactory(template, cluster_ad, schedd, rules))
    return factories


def factory_for(proc: int, factories: list[JobFactory]) -> JobFactory:
    index = bisect_right(factories, proc, key=lambda factory: factory.template.first)
    if not index:
        raise ValueError(f"proc {proc} has no template")
    return factories[index - 1]
