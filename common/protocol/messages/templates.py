"""The template that a submit sends in place of the later jobs of a large queue statement."""

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.records import Record, new


class Macro(Record):
    """One assignment in a submit file."""

    name: str
    text: str
    path: str
    line: int


class Template(Record):
    """Describes `count` jobs from proc `first` on. It is stored, so a new field needs a default."""

    first: int
    count: int
    # The proc of the statement's first job.
    origin: int = 0
    # How all of them differ from the cluster's ad.
    shared: ClassAd = new(ClassAd)
    # In lower case: the attributes that may differ from job to job, and those that never do.
    varying: list[str] = new(list)
    fixed: list[str] = new(list)

    # The submit file as it stood at the statement.
    path: str = ""
    macros: list[Macro] = new(list)
    # Nothing reads this, but templates in stored queues have it.
    first_job: dict[str, str] = new(dict)

    # The statement.
    repeats: int = 1
    names: list[str] = new(list)
    items: list[str] = new(list)
    first_row: int = 0
    row_step: int = 1
    separator: str = ""

    # The circumstances of the submit. Of the environment, only what the jobs use.
    seed: str = ""
    environment: dict[str, str] = new(dict)
    cwd: str = ""
    now: float = 0.0
    owner: str = ""
    arch: str = ""
    opsys: str = ""
    filesystem_domain: str = ""
    # False in a stored template that was accepted under earlier, more lenient submit rules.
    is_strict: bool = False
