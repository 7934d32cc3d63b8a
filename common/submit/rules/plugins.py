"""A job's own transfer plugins, and the URL methods for which it needs a host's."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, quote
from pybatchd.common.job.files import (
    URL_SCHEMES,
    is_url,
    parse_plugins,
    parse_remaps,
    split_file_list,
    split_url,
    url_method,
)
from pybatchd.common.submit import values
from pybatchd.common.submit.context import Attributes
from pybatchd.common.submit.job_builder import JobBuilder
from pybatchd.common.submit.rules.program import sent_image

WANTED_METHODS = "WantTransferPluginMethods"
_LISTS = ("transfer_input_files", "transfer_common_input")
_SINGLE_NAMES = ("input", "output", "error", "output_destination")
# Which plugins a job needs follows from these keywords.
URL_KEYWORDS = frozenset(
    {*_LISTS, *_SINGLE_NAMES, "transfer_output_remaps", "transfer_plugins", "container_image"}
)


def stated_plugins(job: JobBuilder) -> dict[str, str]:
    """Map each method in `transfer_plugins` to the path of its program."""
    return job.read("transfer_plugins", lambda text: parse_plugins(values.unquoted(text))) or {}


def attributes(job: JobBuilder) -> Attributes:
    # This rule runs for each job whose `output` differs, so the common case is kept short.
    stated = [job.text(keyword) for keyword in job.given if keyword in URL_KEYWORDS]
    if "://" not in "".join(stated) and not job.text("transfer_plugins"):
        return {}
    own = stated_plugins(job)
    found: Attributes = {"TransferPlugins": values.unquoted(job.text("transfer_plugins"))} if own else {}
    methods = {url_method(url) for url in _urls(job) if split_url(url).scheme not in URL_SCHEMES}
    if wanted := methods.difference(own):
        found[WANTED_METHODS] = ",".join(sorted(wanted))
    return found


def _urls(job: JobBuilder) -> Iterator[str]:
    names = [values.unquoted(job.text(keyword)) for keyword in _SINGLE_NAMES]
    names.append(sent_image(job))
    for keyword in _LISTS:
        names += split_file_list(values.unquoted(job.text(keyword)))
    # Another rule reports remaps that are malformed.
    with contextlib.suppress(UserError):
        names += parse_remaps(values.unquoted(job.text("transfer_output_remaps"))).values()
    return filter(is_url, names)


def clauses(ad: ClassAd, mentioned: frozenset[str]) -> Iterator[str]:
    """Yield the clauses of Requirements that keep a job to the hosts which can transfer its URLs."""
    if ad.string("TransferPlugins") and "hasjobtransferplugins" not in mentioned:
        yield "(TARGET.HasJobTransferPlugins)"
    if "hasfiletransferpluginmethods" not in mentioned:
        for method in split_file_list(ad.string(WANTED_METHODS)):
            yield f"stringListIMember({quote(method)}, TARGET.HasFileTransferPluginMethods)"
