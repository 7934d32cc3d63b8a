"""A job's own transfer plugins, and the URL methods for which it needs a host's."""

from __future__ import annotations

from pybatchd.common.job.files import parse_plugins
from pybatchd.common.job.plugin_needs import URL_ATTRIBUTES, WANTED_METHODS, wanted_methods
from pybatchd.common.submit import values
from pybatchd.common.submit.context import Attributes
from pybatchd.common.submit.job_builder import JobBuilder
from pybatchd.common.submit.rules.program import sent_image

# Which plugins a job needs follows from these keywords.
URL_KEYWORDS = frozenset({*URL_ATTRIBUTES.values(), "container_image"})


def stated_plugins(job: JobBuilder) -> dict[str, str]:
    """Map each method in `transfer_plugins` to the path of its program."""
    return job.read("transfer_plugins", lambda text: parse_plugins(values.unquoted(text))) or {}


def attributes(job: JobBuilder) -> Attributes:
    # This rule runs for each job whose `output` differs, so the common case is kept short.
    stated = [job.text(keyword) for keyword in job.given if keyword in URL_KEYWORDS]
    if "://" not in "".join(stated) and not job.text("transfer_plugins"):
        return {}

    def text_of(attribute: str) -> str:
        return values.unquoted(job.text(URL_ATTRIBUTES[attribute]))

    found: Attributes = {"TransferPlugins": text_of("TransferPlugins")} if stated_plugins(job) else {}
    if wanted := wanted_methods(text_of, sent_image(job)):
        found[WANTED_METHODS] = wanted
    return found
