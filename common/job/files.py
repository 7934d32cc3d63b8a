"""The lists of file names in a job's ad."""

from __future__ import annotations

import re
from typing import NamedTuple

from pybatchd.common.base import paths
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd

URL_SCHEMES = ("http", "https", "file")

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
# The second alternative for the credentials matches a password with an unescaped `/`, `?` or `#`.
_URL_PARTS = re.compile(r"([^:]*)://(?:[^/?#]*@|[^/?#:\[]*:(?!\d*[/?#]).*@)?([^/?#]*)([^?#]*)")
URL_METHOD = re.compile(r"[a-z][a-z0-9+.-]+")
_REMAP_SEPARATOR = re.compile(r"(?<!\\);")
_REMAP_EQUALS = re.compile(r"(?<!\\)=")
_REMAP_ESCAPE = re.compile(r"\\([;=])")


def split_file_list(text: str) -> list[str]:
    """Split a list such as `TransferInput`. Only commas separate, so a name may contain spaces."""
    return [name for part in text.split(",") if (name := part.strip(" \t\r\n"))]


def is_url(name: str) -> bool:
    return "://" in name and _URL.match(name) is not None


class UrlParts(NamedTuple):
    """A URL without its credentials and query, which may be secrets."""

    scheme: str
    host: str
    path: str

    @property
    def shown(self) -> str:
        return f"{self.scheme}://{self.host}{self.path}"


def split_url(url: str) -> UrlParts:
    found = _URL_PARTS.match(url)
    assert found, "is_url holds"
    return UrlParts(found[1].lower(), found[2], found[3])


def url_method(url: str) -> str:
    """Return the method that a plugin must support. In `name+https://`, the name is the plugin's to read."""
    return split_url(url).scheme.rpartition("+")[2]


def is_remote_url(name: str) -> bool:
    """Whether an output with this target is sent by the execute host. `file://` names the submit host."""
    return is_url(name) and split_url(name).scheme != "file"


def input_entries(job: ClassAd) -> list[str]:
    """Return the entries of `transfer_input_files` and `transfer_common_input`."""
    return split_file_list(f"{job.string('TransferInput')},{job.string('CommonInputFiles')}")


def input_urls(job: ClassAd) -> list[str]:
    """Return the inputs that the execute host downloads."""
    stdin = job.string("In") if job.boolean("TransferIn", True) else ""
    return list(filter(is_url, [*input_entries(job), stdin]))


def may_send_to_urls(job: ClassAd) -> bool:
    return any(
        "://" in job.string(name) for name in ("Out", "Err", "OutputDestination", "TransferOutputRemaps")
    )


def needs_sandbox(job: ClassAd) -> bool:
    """Whether the job needs a sandbox even on a shared file system, as it does for URLs and remaps."""
    if job.string("TransferOutputRemaps").strip() or input_urls(job) or may_send_to_urls(job):
        return True
    if job.boolean("PreserveRelativePaths"):
        return False
    # The entry `dir/` asks for the folder's contents to lie in the job's working folder.
    folder = job.string("Iwd")
    contents = (name for name in input_entries(job) if name.endswith(("/", "/.")))
    return any(paths.resolve(folder, name) != folder for name in contents)


def parse_remaps(text: str) -> dict[str, str]:
    r"""Read `name = new name; ...`, where `\;` and `\=` are literal. The first rule for a name wins."""
    remaps: dict[str, str] = {}
    for rule in filter(str.strip, _REMAP_SEPARATOR.split(text)):
        sides = [_REMAP_ESCAPE.sub(r"\1", side.strip()) for side in _REMAP_EQUALS.split(rule, maxsplit=1)]
        if len(sides) != 2 or not all(sides):
            raise UserError(
                f'The output remap "{rule.strip()}" is not of the form "name = new name".',
                'Separate rules with semicolons, as in "a.txt = out/a.txt; b.txt = out/b.txt".',
            )
        remaps.setdefault(sides[0], sides[1])
    return remaps


def parse_plugins(text: str) -> dict[str, str]:
    """Read `method, method = program; ...`, and map each method to its program."""
    plugins: dict[str, str] = {}
    for rule in filter(str.strip, text.split(";")):
        left, _, program = (side.strip() for side in rule.partition("="))
        methods = split_file_list(left.lower())
        if not (program and methods and all(map(URL_METHOD.fullmatch, methods))) or is_url(program):
            raise UserError(
                f'The transfer plugin "{rule.strip()}" is not of the form "method = file".',
                'Separate plugins with semicolons, as in "s3, gs = cloud.py; root = xrootd.sh".',
            )
        plugins |= dict.fromkeys(methods, program)
    return plugins
