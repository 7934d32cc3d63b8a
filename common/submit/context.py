"""What goes into a submit besides the file."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pybatchd.common.base.errors import Location, Notice
from pybatchd.common.classad import Attribute
from pybatchd.common.platform.account import account_name

if TYPE_CHECKING:
    from pybatchd.common.config import Config

MAX_JOBS = 1_000_000
# How many jobs of a queue statement are checked before a template stands for the rest.
CHECKED_JOBS = 1000

# Where messages place `Context.definitions` and `Context.appended`. A number and ">" complete the second.
COMMAND_LINE = Location("<command line>")
APPENDED_LINE = "<appended line"

Attributes = dict[str, Attribute]
# The fields of the protocol's Template, whose class is slow to import.
TemplateFields = dict[str, Any]


class Context(NamedTuple):
    """The inputs of a submit other than the file: who submits, from where, and with which options."""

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
    # If true, a job's files that would overwrite each other are refused even without `check_files`.
    always_check_collisions: bool = False
    # True for `-disable`: inputs need not exist yet, and outputs are not checked.
    trust_files: bool = False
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
    # If true, a changed executable starts no new cluster. A DAG's node needs that.
    one_cluster: bool = False
    # True for a stored template that was accepted under earlier, more lenient rules. See `JobBuilder.refuse`.
    is_lenient: bool = False


class IgnoredLineNotice(Notice):
    """A warning that nothing uses a line, or that another line overrides it."""


def is_from_context(where: Location) -> bool:
    """Whether a line is one of the context's definitions or appended lines, and not part of the file."""
    return where == COMMAND_LINE or where.path.startswith(APPENDED_LINE)


def submit_context(config: Config, folder: str, environment: dict[str, str], now: float) -> Context:
    """Return the context of a submit by this account on this host."""
    return Context(
        cwd=folder,
        environment=environment,
        owner=account_name(),
        now=now,
        arch=config.text("ARCH") or "",
        opsys=config.text("OPSYS") or "",
        filesystem_domain=config.text("FILESYSTEM_DOMAIN") or "",
    )
