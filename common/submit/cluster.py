"""A cluster as a submit sends it to the schedd."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from pybatchd.common.classad import ClassAd
from pybatchd.common.submit.context import Attributes, TemplateFields


class Cluster(NamedTuple):
    id: int
    # All attributes of the first job, except ProcId.
    ad: ClassAd
    # How each job that is in no template differs from `ad`.
    procs: list[Attributes]
    templates: list[TemplateFields]

    @property
    def size(self) -> int:
        return len(self.procs) + sum(int(template["count"]) for template in self.templates)

    def jobs(self) -> Iterator[ClassAd]:
        for proc, differences in enumerate(self._differences()):
            yield ClassAd({**differences, "ProcId": proc}, self.ad)

    def _differences(self) -> Iterator[Attributes]:
        expanded, proc = iter(self.procs), 0
        for fields in self.templates:
            from pybatchd.common.submit.materialize import materialize_all

            yield from islice(expanded, fields["first"] - proc)
            yield from materialize_all(fields, self.id)
            proc = fields["first"] + fields["count"]
        yield from expanded
