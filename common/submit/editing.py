"""Turns one name and value, as `pyqedit` takes them, into changes of a queued job's attributes."""

from __future__ import annotations

from collections.abc import Callable

from pybatchd.common.base.errors import UserError
from pybatchd.common.base.spelling import nearest
from pybatchd.common.classad import Attribute, ParseError, attribute_from, parse_line_form
from pybatchd.common.job.environment import join_environment
from pybatchd.common.macros.lines import excerpt
from pybatchd.common.submit import values
from pybatchd.common.submit.attribute_names import JOB_ATTRIBUTES
from pybatchd.common.submit.batch_values import running_cap
from pybatchd.common.submit.context import Attributes
from pybatchd.common.submit.dag_managers import LIMIT_ATTRIBUTES
from pybatchd.common.submit.keywords import BY_SPELLING, KEYWORDS, Keyword
from pybatchd.common.submit.rules.amounts import attribute_reader
from pybatchd.common.submit.unsupported import why_unsupported

# A submit reads these keywords in `rules`, but each sets just one attribute, so it can be edited.
_RULE_KEYWORDS: dict[str, tuple[str, Callable[[str], Attribute]]] = {
    "requirements": ("Requirements", values.expression),
    "require_gpus": ("RequireGPUs", values.expression),
    "on_exit_hold": ("OnExitHold", values.expression),
    "on_exit_remove": ("OnExitRemove", values.expression),
    "max_retries": ("JobMaxRetries", values.integer),
    "success_exit_code": ("JobSuccessExitCode", values.integer),
    "concurrency_limits": ("ConcurrencyLimits", values.limit_list),
    "concurrency_limits_expr": ("ConcurrencyLimits", values.expression),
    "environment": ("Environment", lambda text: join_environment(values.environment(text))),
    "input": ("In", values.unquoted),
    "output": ("Out", values.unquoted),
    "error": ("Err", values.unquoted),
    "transfer_input_files": ("TransferInput", values.file_list),
    "transfer_output_files": ("TransferOutput", values.file_list),
    "transfer_output_remaps": ("TransferOutputRemaps", values.unquoted),
    "stream_output": ("StreamOut", values.boolean),
    "stream_error": ("StreamErr", values.boolean),
    # An edit to 0 lets the running jobs finish, and starts no more.
    "max_running": ("JobMaxRunning", lambda text: running_cap(text, least=0)),
}
_DAG_LIMIT_SPELLINGS = {
    name.lower(): each for flag, each in LIMIT_ATTRIBUTES.items() for name in (flag, each)
}
_WHOLE_NUMBERS = {each.attribute.lower() for each in KEYWORDS.values() if each.read is values.integer} | {
    attribute.lower() for attribute, read in _RULE_KEYWORDS.values() if read is values.integer
}
_KNOWN = {name.lower(): name for name in JOB_ATTRIBUTES}


def edits_for(name: str, text: str) -> Attributes:
    """Return the attributes to change. `name` is a keyword or an attribute; `+Name` is an attribute.

    Raises UserError for a bad value, a misspelt name, and whatever is unsupported or cannot be edited alone.
    """
    try:
        return _edits(name, text.strip())
    except UserError as error:
        raise UserError(f"`{name} {excerpt(text)}`: {error.problem}", error.remedy) from None


def _edits(name: str, text: str) -> Attributes:
    if name.lower().startswith(("+", "my.")):
        return _attribute_edit(name[1 if name[0] == "+" else 3 :], text)
    if limit := _DAG_LIMIT_SPELLINGS.get(name.lower()):
        return {limit: values.integer(text)}
    keyword = BY_SPELLING.get(name.lower())
    # These two are keywords and attributes. The attribute's value is a quoted string.
    is_both = name.lower() in ("arguments", "environment")
    if is_both and not (name[0].isupper() and '"' in text):
        assert keyword
        return _keyword_edit(keyword, text)
    if name.lower() in _KNOWN or why_unsupported(name):
        return _attribute_edit(_KNOWN.get(name.lower(), name), text)
    if keyword:
        return _keyword_edit(keyword, text)
    candidates = [each.name for each in KEYWORDS.values() if not each.instead] if "_" in name else []
    if meant := nearest(name, candidates) or nearest(name, JOB_ATTRIBUTES) or nearest(name, KEYWORDS):
        remedy = f"Did you mean {meant}? For an attribute of your own, write +{name}."
        raise UserError("This is neither a submit keyword nor a known attribute.", remedy)
    if name.lower().startswith("request_"):
        return {f"Request{name[len('request_') :]}": values.amount(text)}
    return _attribute_edit(name, text)


def _keyword_edit(keyword: Keyword, text: str) -> Attributes:
    if keyword.instead:
        raise UserError(f"{keyword.name} is not supported.", keyword.instead)
    if keyword.name == "hold":
        raise UserError("An edit cannot hold or release a job.", "Use pyhold or pyrelease.")
    if keyword.name == "arguments":
        attribute, words = values.arguments(text)
        return {"Arguments": words if attribute == "Arguments" else values.new_arguments(words), "Args": ""}
    name, read = _RULE_KEYWORDS.get(keyword.name) or (keyword.attribute, keyword.read)
    if reader := read or attribute_reader(name):
        return {name: reader(text)}
    raise UserError(
        f"{keyword.name} cannot be changed once a job is queued.", "Remove the job, and submit it again."
    )


def _attribute_edit(name: str, text: str) -> Attributes:
    if text.lower() != "undefined" and (reader := attribute_reader(name)):
        return {name: reader(text)}
    try:
        value = attribute_from(parse_line_form(text))
    except ParseError as error:
        raise UserError(
            f"The value does not parse: {error.problem.rstrip('.')}.",
            """Text needs double quotes that the shell leaves alone, as in '"two words"'.""",
        ) from None
    if notice := why_unsupported(name, value):
        raise UserError(notice.problem, notice.remedy)
    is_real = name.lower() in _WHOLE_NUMBERS and isinstance(values.constant(text), float)
    return {name: values.integer(text) if is_real else value}
