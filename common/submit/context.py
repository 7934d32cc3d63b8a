"""What goes into a submit besides the file, and what comes out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pybatchd.common.classad import Attribute, ClassAd

MAX_JOBS = 1_000_000

Attributes = dict[str, Attribute]


class Context(NamedTuple):
    cwd: str
    environment: Mapping[str, str]
    owner: str
    now: float
    # `name=value` pairs, which the file may override. A name may start with + or MY.
    definitions: Sequence[tuple[str, str]] = ()
    # Lines read just before each queue statement, so that they override the file.
    appended: Sequence[str] = ()
    # False in a dry run, which like HTCondor's looks only at the executable and initialdir.
    check_files: bool = True
    # The submit host's ARCH, OPSYS and FILESYSTEM_DOMAIN. An empty one adds no requirement.
    arch: str = ""
    opsys: str = ""
    filesystem_domain: str = ""
    # The arguments of the queue statement for a file that has none.
    queue: str | None = None
    # Gives the items of `queue from -`.
    read_stdin: Callable[[], str] | None = None
    max_jobs: int = MAX_JOBS
    allow_crlf_script: bool = False
    # The jobs' files travel through the spool of their schedd.
    spool: bool = False


class Cluster(NamedTuple):
    id: int
    # All attributes of the first job, except ProcId.
    ad: ClassAd
    # How each job differs from `ad`.
    procs: list[Attributes]

    def jobs(self) -> Iterator[ClassAd]:
        for proc, differences in enumerate(self.procs):
            yield ClassAd({**differences, "ProcId": proc}, self.ad)
