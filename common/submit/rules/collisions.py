"""Refuses a job whose own files would overwrite each other.

Transfers check the same again, for names that only a run reveals and for jobs that a template stands for.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable

from pybatchd.common.base import paths
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.files import input_urls, needs_sandbox, split_url
from pybatchd.common.submit.job_builder import JobBuilder
from pybatchd.common.transfer import names
from pybatchd.common.transfer.collisions import (
    describe_overwrite,
    find_same_file,
    have_same_contents,
    input_files,
    log_and_executable,
    real_name,
)
from pybatchd.common.transfer.names import STDERR, STDOUT, Source
from pybatchd.common.transfer.routes import STREAM_KEYWORDS, OutputRoutes, input_sources

_RENAME_INPUT = (
    "Rename one of them. If their relative paths differ, preserve_relative_paths = true keeps both."
)


def check_inputs(job: JobBuilder, ad: ClassAd) -> None:
    """Refuse two different inputs that would arrive in the sandbox under one name."""
    urls = [Source(url, names.input_name(url)) for url in dict.fromkeys(input_urls(ad))]
    groups = [[*input_sources(ad), *(url for url in urls if url.name)]]
    while groups:
        by_name: dict[str, list[Source]] = {}
        for source in groups.pop():
            for each in [source] if source.name else _contents(job, source):
                by_name.setdefault(each.name, []).append(each)
        for name, (first, *others) in by_name.items():
            clashes = [each for each in others if each.path != first.path]
            if clashes and all(os.path.isdir(each.path) for each in (first, *clashes)):
                # Folders with one name merge, so only what they hold can collide.
                groups.append([below for each in (first, *clashes) for below in _contents(job, each)])
                continue
            for clash in clashes:
                if not ("$$" in first.path + clash.path or have_same_contents(first.path, clash.path)):
                    shown = (
                        split_url(each.path).shown if each in urls else each.path for each in (first, clash)
                    )
                    problem = f"{' and '.join(shown)} would both arrive in the sandbox as {name}."
                    keyword = "transfer_input_files" if job.text("transfer_input_files") else "input"
                    raise job.error(keyword, problem, _RENAME_INPUT)


def _contents(job: JobBuilder, folder: Source) -> Iterable[Source]:
    prefix = folder.name and f"{folder.name}/"
    return (Source(os.path.join(folder.path, name), prefix + name) for name in job.disk.listing(folder.path))


def is_among(path: str, others: Iterable[str]) -> bool:
    return find_same_file(_through_parents(path), others) is not None


def _through_parents(path: str) -> str:
    """Resolve `..`, since the system cannot look up a path through a folder that does not exist yet."""
    return real_name(path) if ".." in path else path


def check_outputs(job: JobBuilder, ad: ClassAd) -> None:
    """Refuse outputs that overwrite each other or the log, and streams that overwrite an input."""
    routes = OutputRoutes(ad)
    streams = routes.stream_paths()
    is_sandboxed = job.context.spool or ad.string("ShouldTransferFiles") == "YES" or needs_sandbox(ad)
    for name, attribute in ((STDOUT, "Out"), (STDERR, "Err")):
        if is_sandboxed and routes.is_standard(name):
            path, protected = streams.get(name, ""), routes.protected_from_stream(name)
        else:
            path = ad.string(attribute) and paths.resolve(ad.string("Iwd"), ad.string(attribute))
            protected = input_files(ad) | log_and_executable(ad)
        keyword = STREAM_KEYWORDS[name]
        if path and (problem := describe_overwrite(keyword, _through_parents(path), protected)):
            raise job.error(keyword, problem, "Give it another name.")
    is_streamed = any(map(routes.is_streamed, streams))
    if is_streamed and len(streams) == 2 and find_same_file(streams[STDOUT], [streams[STDERR]]):
        problem = (
            "This is the file of `output` under another name, so the two streams would overwrite each other."
        )
        raise job.error("error", problem, "Write the same name in both lines.")
    if "TransferOutput" in ad or ad.string("TransferOutputRemaps"):
        _check_named_outputs(job, ad, routes)


def _check_named_outputs(job: JobBuilder, ad: ClassAd, routes: OutputRoutes) -> None:
    taken = {
        real_name(path): f"Standard {STREAM_KEYWORDS[name]}" for name, path in routes.stream_paths().items()
    }
    if (log := ad.string("UserLog")) and not paths.is_null_file(log):
        taken[real_name(log)] = "The job's log"
    streams = {paths.resolve("", ad.string(attribute)) for attribute in ("Out", "Err")}
    outputs = remapped = {name: name for name in names.output_remaps(ad) if name not in streams}
    if "TransferOutput" in ad:
        outputs = {source.path: source.name for source in names.listed_files(ad, "TransferOutput", "")}
        _warn_of_unused_remaps(job, remapped, outputs.values())
    for entry, name in outputs.items():
        try:
            destination = routes.destination(name) if name else None
        except OSError:
            continue
        if destination is None or "$$" in destination.path:
            continue
        path = real_name(destination.path)
        # Several outputs may go into one folder, or to one device.
        if os.path.exists(path) and not os.path.isfile(path):
            continue
        if path in taken:
            keyword = "transfer_output_remaps" if routes.remapped_name(name) else "transfer_output_files"
            problem = f"{taken[path]} and the output {entry} are both bound for {destination.path}."
            remedy = (
                "Give each a name of its own, with transfer_output_remaps or preserve_relative_paths. "
                "Standard output, error and the log arrive without being listed."
            )
            raise job.error(keyword, problem, remedy)
        taken[path] = f"The output {entry}"


def _warn_of_unused_remaps(job: JobBuilder, remapped: Iterable[str], listed: Collection[str]) -> None:
    for name in remapped:
        # The empty name stands for a folder's contents, which only the run shows.
        is_used = any(
            not each or f"{name}/".startswith(f"{each}/") or each.startswith(f"{name}/") for each in listed
        )
        if not is_used:
            problem = f"{name} is not among the listed outputs, so it does not return."
            job.warn(
                "transfer_output_remaps", problem, "Add it to transfer_output_files, or remove its remap."
            )
