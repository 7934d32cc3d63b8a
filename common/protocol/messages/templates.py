"""What a submit sends in place of the later jobs of a large queue statement."""

import attrs

from pybatchd.common.classad import ClassAd


@attrs.define
class Macro:
    name: str
    text: str
    path: str
    line: int


@attrs.define
class Template:
    """`count` jobs from proc `first` on. It is stored, so a field may be added only with a default."""

    first: int
    count: int
    # The proc of the statement's first job.
    origin: int = 0
    # How all of them differ from the cluster's ad.
    shared: ClassAd = attrs.Factory(ClassAd)
    # In lower case: the attributes that may differ from job to job, and those that never do.
    varying: list[str] = attrs.Factory(list)
    fixed: list[str] = attrs.Factory(list)

    # The submit file as it stood at the statement.
    path: str = ""
    macros: list[Macro] = attrs.Factory(list)
    # Nothing reads this, but templates in stored queues have it.
    first_job: dict[str, str] = attrs.Factory(dict)

    # The statement.
    repeats: int = 1
    names: list[str] = attrs.Factory(list)
    items: list[str] = attrs.Factory(list)
    first_row: int = 0
    row_step: int = 1
    separator: str = ""

    # The circumstances of the submit. Of the environment, only what the jobs use.
    seed: str = ""
    environment: dict[str, str] = attrs.field(factory=dict, repr=False)
    cwd: str = ""
    now: float = 0.0
    owner: str = ""
    arch: str = ""
    opsys: str = ""
    filesystem_domain: str = ""
