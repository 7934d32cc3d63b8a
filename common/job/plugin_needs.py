"""Which transfer plugins a job needs of a host, and the clauses of Requirements that say so."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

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

WANTED_METHODS = "WantTransferPluginMethods"
# The slot's attributes that the clauses read.
PLUGIN_SLOT_NAMES = frozenset({"hasjobtransferplugins", "hasfiletransferpluginmethods"})
_LISTS = {"TransferInput": "transfer_input_files", "CommonInputFiles": "transfer_common_input"}
_NAMES = {"In": "input", "Out": "output", "Err": "error", "OutputDestination": "output_destination"}
# The attributes from which the needs follow, each with its submit keyword.
URL_ATTRIBUTES = {
    **_LISTS,
    **_NAMES,
    "TransferOutputRemaps": "transfer_output_remaps",
    "TransferPlugins": "transfer_plugins",
}


def wanted_methods(text_of: Callable[[str], str], sent_image: str = "") -> str:
    """Return the value of WANTED_METHODS. `text_of` returns the text of one of the URL_ATTRIBUTES."""
    names = [sent_image, *map(text_of, _NAMES), *split_file_list(",".join(map(text_of, _LISTS)))]
    own: dict[str, str] = {}
    # Whoever reads these for a transfer reports a malformed one.
    with contextlib.suppress(UserError):
        names += parse_remaps(text_of("TransferOutputRemaps")).values()
    with contextlib.suppress(UserError):
        own = parse_plugins(text_of("TransferPlugins"))
    methods = {url_method(url) for url in filter(is_url, names) if split_url(url).scheme not in URL_SCHEMES}
    return ",".join(sorted(methods.difference(own)))


def plugin_clauses(ad: ClassAd, mentioned: frozenset[str]) -> Iterator[str]:
    """Yield the clauses that keep a job to hosts which can transfer its URLs, unless the user wrote some."""
    if ad.string("TransferPlugins") and "hasjobtransferplugins" not in mentioned:
        yield "(TARGET.HasJobTransferPlugins)"
    if "hasfiletransferpluginmethods" not in mentioned:
        for method in split_file_list(ad.string(WANTED_METHODS)):
            yield f"stringListIMember({quote(method)}, TARGET.HasFileTransferPluginMethods)"
