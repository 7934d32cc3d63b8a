"""A job's folder, standard streams, log and transferred files."""

from __future__ import annotations

import os
from functools import partial

from pybatchd.common.base import paths
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import Attribute, ClassAd
from pybatchd.common.job.files import is_remote_url, is_url, parse_remaps, split_file_list
from pybatchd.common.platform.file_system import mapped_drive
from pybatchd.common.submit import values
from pybatchd.common.submit.context import Attributes
from pybatchd.common.submit.job_builder import JobBuilder
from pybatchd.common.submit.rules.collisions import check_inputs, check_outputs, is_among
from pybatchd.common.submit.rules.plugins import stated_plugins
from pybatchd.common.submit.rules.program import sends_executable, sent_image, universe_name
from pybatchd.common.transfer.names import STDERR, STDOUT, file_url_path
from pybatchd.common.transfer.routes import below_url

_SHOULD_SYNONYMS = {"TRUE": "YES", "FALSE": "NO"}
_NAMES_A_FOLDER = ("This names a folder.", "Name a file inside it.")
_BAD_FILE_URL = ("A file URL has the form file:///path.", "Remove the host from it.")
_STREAM_NAMES = {"output": STDOUT, "error": STDERR}
_INPUT_KEYWORDS = (
    "input",
    "transfer_input_files",
    "transfer_common_input",
    "transfer_plugins",
    "container_image",
)
# With one of these, outputs may go to other places than `output` and `error` name, or at other times.
_ROUTING_KEYWORDS = (
    *("transfer_output_files", "optional_output_files", "transfer_output_remaps"),
    *("output_destination", "stream_output", "stream_error"),
)


def initial_folder(job: JobBuilder) -> Attributes:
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


def _folder(job: JobBuilder) -> str:
    name = job.text("initialdir")
    return paths.resolve(job.context.cwd, name) if name else job.context.cwd


def _is_plain_file(name: str) -> bool:
    """Whether it names a file on this host, and does so before the job is matched."""
    return bool(name) and "$$" not in name and not paths.is_null_file(name) and not is_url(name)


def _refuse(job: JobBuilder, keyword: str, problem: str, remedy: str) -> None:
    """Refuse the value, or only warn in a dry run or a template. A template's job is held when it runs."""
    if job.context.check_files:
        raise job.error(keyword, problem, remedy)
    job.warn(keyword, problem, remedy)


def _file_name(job: JobBuilder, keyword: str) -> str:
    """Return the name in `input`, `output`, `error` or `log`, without any quotes around it."""
    name = values.unquoted(job.text(keyword)) if keyword in job.given else ""
    if not name or keyword == "input" or not is_url(name):
        return name
    if keyword in _STREAM_NAMES and name.rstrip("/") == _output_destination(job).rstrip("/"):
        name = below_url(name, _STREAM_NAMES[keyword])
    return file_url_path(name) or name


def _output_destination(job: JobBuilder) -> str:
    return values.unquoted(job.text("output_destination"))


def stream(keyword: str, attribute: str, job: JobBuilder) -> Attributes:
    name = _file_name(job, keyword)
    sent, streamed = job.switch(f"transfer_{keyword}", True), job.switch(f"stream_{keyword}", False)
    if not name or paths.is_null_file(name):
        return {attribute: paths.NULL_FILE, f"Transfer{attribute}": False}
    if not sent:
        return {attribute: name, f"Transfer{attribute}": False}
    if is_url(name):
        _check_can_transfer(job, keyword)
    if keyword != "input" and is_remote_url(name):
        if streamed:
            raise job.error(f"stream_{keyword}", "A URL cannot be streamed to.", "Remove this line.")
        if name.endswith("/"):
            raise job.error(keyword, *_NAMES_A_FOLDER)
    elif keyword != "input":
        _check_output(job, keyword, name)
    return {attribute: name, f"Stream{attribute}": streamed}


def _check_can_transfer(job: JobBuilder, keyword: str) -> None:
    if not _may_transfer(job):
        remedy = "Use the vanilla universe, and do not set should_transfer_files to NO."
        _refuse(job, keyword, "This needs file transfer, which the job does not use.", remedy)


def user_log(job: JobBuilder) -> Attributes:
    name = _file_name(job, "log")
    if not name:
        return {}
    _check_output(job, "log", name)
    return {"UserLog": _log_path(job)}


def _log_path(job: JobBuilder) -> str:
    name = _file_name(job, "log")
    return paths.NULL_FILE if paths.is_null_file(name) else name and paths.resolve(_folder(job), name)


def _check_output(job: JobBuilder, keyword: str, name: str) -> None:
    if is_remote_url(name):
        _refuse(job, keyword, "The log cannot go to a URL.", "Name a file on this host.")
    elif is_url(name):
        _refuse(job, keyword, *_BAD_FILE_URL)
    elif job.context.check_files and _is_plain_file(name):
        if name.endswith("/"):
            raise job.error(keyword, *_NAMES_A_FOLDER)
        job.read(keyword, lambda _: job.disk.check_output(paths.resolve(_folder(job), name)))


def transfer(job: JobBuilder) -> Attributes:
    attributes = _transfer_mode(job)
    inputs, outputs = _input_files(job), _output_lists(job)
    if attributes["ShouldTransferFiles"] == "NO" and (
        _file_list(job, "transfer_input_files") or outputs or job.switch("transfer_executable", False)
    ):
        problem = "The job asks for files to be transferred."
        raise job.error("should_transfer_files", problem, "Write YES, or remove the transfer_ lines.")
    attributes |= _further_transfers(job)
    if inputs:
        attributes["TransferInput"] = ",".join(inputs)
    attributes |= outputs
    if job.text("transfer_output_remaps"):
        attributes["TransferOutputRemaps"] = _remaps(job, attributes["ShouldTransferFiles"])
    if attributes["ShouldTransferFiles"] != "YES" and job.context.filesystem_domain:
        attributes["FileSystemDomain"] = job.context.filesystem_domain
    return attributes


def _further_transfers(job: JobBuilder) -> Attributes:
    attributes: Attributes = {}
    for keyword in ("transfer_common_input", "transfer_plugins", "output_destination"):
        if job.text(keyword):
            _check_can_transfer(job, keyword)
    if common := _file_list(job, "transfer_common_input"):
        attributes["CommonInputFiles"] = ",".join(common)
    if url := _output_destination(job):
        if not is_url(url):
            problem = "This is not a URL."
            raise job.error("output_destination", problem, "For a folder on this host, write file:///path.")
        _check_target(job, "output_destination", url)
        attributes["OutputDestination"] = url
    return attributes


def _output_lists(job: JobBuilder) -> Attributes:
    outputs, optional = _file_list(job, "transfer_output_files"), _file_list(job, "optional_output_files")
    lists: Attributes = {}
    if job.text("transfer_output_files") or optional:
        lists["TransferOutput"] = ",".join(outputs + [name for name in optional if name not in outputs])
    if optional:
        lists["OptionalOutput"] = ",".join(optional)
    return lists


def _transfer_mode(job: JobBuilder) -> Attributes:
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


def _file_list(job: JobBuilder, keyword: str) -> list[str]:
    return split_file_list(values.unquoted(job.text(keyword))) if keyword in job.given else []


def _input_files(job: JobBuilder) -> list[str]:
    return _file_list(job, "transfer_input_files") + split_file_list(sent_image(job))


def _remaps(job: JobBuilder, should: Attribute) -> str:
    keyword = "transfer_output_remaps"
    text = values.unquoted(job.text(keyword))
    try:
        targets = parse_remaps(text).values()
    except UserError as error:
        _refuse(job, keyword, error.problem, error.remedy)
        return text
    if targets and should == "NO":
        problem = "Remaps apply to transferred files, and should_transfer_files is NO."
        _refuse(job, keyword, problem, "Write YES there, or have the job write to these names itself.")
    elif targets and _never_transfers(job):
        problem = f"Remaps apply to transferred files, and a {universe_name(job)} job transfers none."
        _refuse(
            job, keyword, problem, "Use the vanilla universe, or have the job write to these names itself."
        )
    for target in targets:
        _check_target(job, keyword, target)
    return text


def _check_target(job: JobBuilder, keyword: str, target: str) -> None:
    path = file_url_path(target) if is_url(target) else target
    if not (path or is_remote_url(target)):
        _refuse(job, keyword, *_BAD_FILE_URL)
    elif job.context.check_files and _is_plain_file(path):
        job.read(keyword, partial(_check_remap_target, job, paths.resolve(_folder(job), path)))


def _check_remap_target(job: JobBuilder, path: str, _text: str) -> None:
    """Refuse now what would otherwise fail only after the job has done its work."""
    if not os.path.exists(path) and not job.disk.can_write_in(paths.folder_of(path)):
        raise UserError(f"You may not write {path}.", "Choose another place, or change its permissions.")


def _never_transfers(job: JobBuilder) -> bool:
    return universe_name(job) in ("local", "scheduler")


def _may_transfer(job: JobBuilder) -> bool:
    return job.read("should_transfer_files", should_transfer) != "NO" and not _never_transfers(job)


def _input_attributes(job: JobBuilder) -> Attributes:
    program = job.text("executable")
    has_program = bool(program) and not job.text("shell") and sends_executable(job)
    return {
        "Iwd": _folder(job),
        "Cmd": paths.resolve(job.context.cwd, program) if has_program else program,
        "TransferExecutable": has_program,
        "In": _file_name(job, "input"),
        "TransferIn": job.switch("transfer_input", True),
        "TransferInput": ",".join(_input_files(job)),
        "CommonInputFiles": ",".join(_file_list(job, "transfer_common_input")),
        "TransferPlugins": values.unquoted(job.text("transfer_plugins")) if stated_plugins(job) else "",
        "PreserveRelativePaths": job.switch("preserve_relative_paths", False),
    }


def _checks_collisions(job: JobBuilder) -> bool:
    return job.context.check_files or job.context.always_check_collisions


def collisions(job: JobBuilder) -> Attributes:
    """This rule sets nothing. It refuses a job whose outputs would overwrite its other files."""
    if _checks_collisions(job) and (any(map(job.text, _ROUTING_KEYWORDS)) or _has_shared_stream(job)):
        ad = ClassAd(_input_attributes(job) | _transfer_mode(job) | _output_lists(job))
        ad["OutputDestination"] = _output_destination(job)
        ad["UserLog"] = _log_path(job)
        ad["TransferOutputRemaps"] = values.unquoted(job.text("transfer_output_remaps"))
        for keyword, attribute in (("output", "Out"), ("error", "Err")):
            ad[attribute] = _file_name(job, keyword)
            ad[f"Transfer{attribute}"] = job.switch(f"transfer_{keyword}", True) and not _never_transfers(job)
            ad[f"Stream{attribute}"] = job.switch(f"stream_{keyword}", False)
        check_outputs(job, ad)
    return {}


def _has_shared_stream(job: JobBuilder) -> bool:
    """Whether `output` or `error` is another file of the job. Most are not, and need no further check."""
    streams = [name for keyword in _STREAM_NAMES if (name := _file_name(job, keyword))]
    if not streams:
        return False
    program, folder = job.text("executable"), _folder(job)
    names = [program, _file_name(job, "log"), _file_name(job, "input"), *_input_files(job)]
    names += _file_list(job, "transfer_common_input")
    others = {paths.resolve(folder, name) for name in names if name} | {
        paths.resolve(job.context.cwd, program)
    }
    return any(is_among(paths.resolve(folder, name), others) for name in streams)


def input_kb(job: JobBuilder) -> int:
    """Check standard input and the input files, and return their size."""
    if job.given.keys().isdisjoint(_INPUT_KEYWORDS):
        return 0
    lists = {
        "input": [_file_name(job, "input")] if job.switch("transfer_input", True) else [],
        "transfer_input_files": _file_list(job, "transfer_input_files"),
        "transfer_common_input": _file_list(job, "transfer_common_input"),
        "transfer_plugins": list(set(stated_plugins(job).values())),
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
    has_inputs = any(name for names in lists.values() for name in names)
    if _checks_collisions(job) and has_inputs and _may_transfer(job):
        check_inputs(job, ClassAd(_input_attributes(job)))
    return total
