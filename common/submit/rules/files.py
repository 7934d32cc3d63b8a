"""A job's folder, standard streams, log and transferred files."""

from __future__ import annotations

from pybatchd.common import paths
from pybatchd.common.errors import UserError
from pybatchd.common.job.files import URL_SCHEMES, is_url, parse_remaps, split_file_list, split_url
from pybatchd.common.platform.file_system import mapped_drive
from pybatchd.common.submit import values
from pybatchd.common.submit.context import Attributes
from pybatchd.common.submit.draft import Draft
from pybatchd.common.submit.rules.program import sent_image

_SHOULD_SYNONYMS = {"TRUE": "YES", "FALSE": "NO"}
_NO_URLS = ("An output cannot go to a URL, so the job will be held.", "Send the file from the job's script.")


def initial_folder(job: Draft) -> Attributes:
    folder = _folder(job)
    job.read("initialdir", lambda _: job.disk.check_folder(folder))
    if drive := mapped_drive(folder):
        problem = f"{drive} is a mapped drive, which the service and other hosts do not see."
        job.warn(
            "initialdir",
            problem,
            f"If they need it, set initialdir to its UNC name. `net use {drive}` shows that.",
        )
    job.enter(folder)
    return {"Iwd": folder}


def _folder(job: Draft) -> str:
    name = job.text("initialdir")
    return paths.resolve(job.context.cwd, name) if name else job.context.cwd


def _is_plain_file(name: str) -> bool:
    """Whether it names a file on this host, and does so before the job is matched."""
    return bool(name) and "$$" not in name and not paths.is_null_file(name) and not is_url(name)


def stream(keyword: str, attribute: str, job: Draft) -> Attributes:
    name = job.text(keyword)
    sent, streamed = job.switch(f"transfer_{keyword}", True), job.switch(f"stream_{keyword}", False)
    if not name or paths.is_null_file(name):
        return {attribute: paths.NULL_FILE, f"Transfer{attribute}": False}
    if name[0] == name[-1] == '"':
        job.warn(keyword, "The quotes become part of the file's name.", "Remove them.")
    if not sent:
        return {attribute: name, f"Transfer{attribute}": False}
    if keyword == "input":
        _check_urls(job, keyword, [name])
    elif is_url(name):
        job.warn(keyword, *_NO_URLS)
    else:
        _check_output(job, keyword)
    return {attribute: name, f"Stream{attribute}": streamed}


def _check_urls(job: Draft, keyword: str, names: list[str]) -> None:
    for url in map(split_url, filter(is_url, names)):
        if url.scheme not in URL_SCHEMES:
            problem = f"{url.scheme} URLs are not supported, so the job will be held."
            job.warn(keyword, problem, "Use http, https or file, or fetch it from the job's script.")


def user_log(job: Draft) -> Attributes:
    name = job.text("log")
    if not name:
        return {}
    _check_output(job, "log")
    return {"UserLog": paths.NULL_FILE if paths.is_null_file(name) else paths.resolve(_folder(job), name)}


def _check_output(job: Draft, keyword: str) -> None:
    if job.context.check_files and _is_plain_file(job.text(keyword)):
        job.read(keyword, lambda name: job.disk.check_output(paths.resolve(_folder(job), name)))


def transfer(job: Draft) -> Attributes:
    attributes = _transfer_mode(job)
    inputs, outputs = _input_files(job), _file_list(job, "transfer_output_files")
    optional = _file_list(job, "optional_output_files")
    has_outputs = bool(job.text("transfer_output_files") or optional)
    if attributes["ShouldTransferFiles"] == "NO" and (
        _file_list(job, "transfer_input_files")
        or has_outputs
        or job.text("transfer_executable").lower() == "true"
    ):
        problem = "The job asks for files to be transferred."
        raise job.error("should_transfer_files", problem, "Write YES, or remove the transfer_ lines.")
    _check_urls(job, "transfer_input_files", inputs)
    if inputs:
        attributes["TransferInput"] = ",".join(inputs)
    if has_outputs:
        attributes["TransferOutput"] = ",".join(outputs + [name for name in optional if name not in outputs])
    if optional:
        attributes["OptionalOutput"] = ",".join(optional)
    if job.text("transfer_output_remaps"):
        attributes["TransferOutputRemaps"] = _remaps(job)
    if attributes["ShouldTransferFiles"] != "YES" and job.context.filesystem_domain:
        attributes["FileSystemDomain"] = job.context.filesystem_domain
    return attributes


def _transfer_mode(job: Draft) -> Attributes:
    should = job.read("should_transfer_files", should_transfer)
    when = job.read("when_to_transfer_output", _when_to_transfer)
    if should == "NO":
        if when:
            problem = "Nothing is transferred, because should_transfer_files is NO."
            raise job.error("when_to_transfer_output", problem, "Remove one of the two lines.")
        return {"ShouldTransferFiles": should}
    if when == "ON_EXIT_OR_EVICT" and should == "IF_NEEDED":
        problem = "This needs a sandbox on every machine, which IF_NEEDED does not promise."
        raise job.error("when_to_transfer_output", problem, "Write `should_transfer_files = YES`.")
    return {
        "ShouldTransferFiles": should or ("YES" if when == "ON_EXIT_OR_EVICT" else "IF_NEEDED"),
        "WhenToTransferOutput": when or "ON_EXIT",
    }


def should_transfer(text: str) -> str:
    return _SHOULD_SYNONYMS.get(text.upper()) or values.choice(text, "YES", "NO", "IF_NEEDED")


def _when_to_transfer(text: str) -> str:
    return values.choice(text, "ON_EXIT", "ON_EXIT_OR_EVICT", "ON_SUCCESS")


def _file_list(job: Draft, keyword: str) -> list[str]:
    return split_file_list(values.unquoted(job.text(keyword)))


def _input_files(job: Draft) -> list[str]:
    return _file_list(job, "transfer_input_files") + split_file_list(sent_image(job))


def _remaps(job: Draft) -> str:
    keyword = "transfer_output_remaps"
    text = values.unquoted(job.text(keyword))
    try:
        if any(map(is_url, parse_remaps(text).values())):
            job.warn(keyword, *_NO_URLS)
    except UserError as error:
        if job.context.check_files:
            raise job.error(keyword, error.problem, error.remedy) from None
        job.warn(keyword, error.problem, error.remedy)
    return text


def input_kb(job: Draft) -> int:
    """Checks standard input and the input files, and gives their size."""
    lists = {
        "input": [job.text("input")] if job.switch("transfer_input", True) else [],
        "transfer_input_files": _file_list(job, "transfer_input_files"),
        "container_image": [sent_image(job)],
    }
    total = 0
    for keyword, names in lists.items():
        for name in filter(_is_plain_file, names):
            try:
                total += job.disk.input_kb(paths.resolve(_folder(job), name))
            except UserError as error:
                if job.context.check_files:
                    raise job.error(keyword, error.problem, error.remedy) from None
    return total
