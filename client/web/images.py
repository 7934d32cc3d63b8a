"""The images among jobs' outputs. Their bytes are passed on, and never decoded."""

from __future__ import annotations

import contextlib
import heapq
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.base.paths import base_name, folder_of, resolve
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.arguments import job_arguments
from pybatchd.common.job.files import is_url
from pybatchd.common.job.outcome import OUTCOME_ATTRIBUTES, is_counted, state_of
from pybatchd.common.protocol.messages.owner_files import FoundFile
from pybatchd.common.protocol.messages.queue import QueryJobs, Selection
from pybatchd.common.transfer.errors import HoldError
from pybatchd.common.transfer.names import listed_files, output_remaps
from pybatchd.jobs.schedd_client import id_of
from pybatchd.web.batches import batch_of
from pybatchd.web.job_files import find_files, read_end
from pybatchd.web.job_output import is_written_later
from pybatchd.web.pool_client import Json, NotFoundError, PoolClient

_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/webp": rb"RIFF....WEBP",
}
_PATTERN = re.compile(r"[#*]|%[0-9]*d")
_MAX_BYTES = 32 * 2**20
_MAX_SHOWN = 16
_MAX_LOOKED_AT = 1000
# A batch shows the images of this many of the jobs that ended last, and of as many that are queued.
_MAX_JOBS = 48
_MAX_PLACES_OF_A_JOB = 20
_NAMES = [
    *OUTCOME_ATTRIBUTES,
    *"Iwd Out Args Arguments TransferOutput TransferOutputRemaps PreserveRelativePaths Owner User".split(),
    *"GlobalJobId JobStartDate EnteredCurrentStatus IsSpooled".split(),
]


class _Image(NamedTuple):
    file: FoundFile
    job: str
    # If false, the file only appeared in one of the job's folders while the job ran.
    is_named: bool


def of_job(pool: PoolClient, job_id: str) -> Json:
    job, _ = pool.job(job_id)
    images = _find(pool, [job])
    if job.integer("TotalSubmitProcs") > 1:
        # Its neighbours write to the same folders, so a name must have one of this job's numbers.
        own = _numbers(" ".join(job_arguments(job))) | {job.integer("RerunOfProc", job.integer("ProcId"))}
        images = [each for each in images if each.is_named or own & _numbers(base_name(each.file.path))]
    return _describe(images)


def of_batch(pool: PoolClient, cluster: int) -> Json:
    batch = batch_of(pool, cluster)
    query = QueryJobs(Selection(), history=True, projection=_NAMES, limit=_MAX_JOBS, batches=[batch.id])
    with pool.connect("schedd") as schedd:
        jobs = schedd.ask(query).jobs
        if batch.queued_clusters:
            ids = [] if batch.manager else list(map(str, batch.queued_clusters))
            started = Selection(ids, [], f"BatchNumber == {batch.id} && JobStartDate > 0")
            jobs += schedd.ask(query.replace(selection=started, history=False, batches=[])).jobs
    return _describe(_find(pool, list(filter(is_counted, jobs))))


def read_image(pool: PoolClient, job_id: str, path: str) -> tuple[bytes, str]:
    """Return one of the job's images, and the media type that its first bytes show."""
    job, _ = pool.job(job_id)
    if {path, folder_of(path)}.isdisjoint(_places(job)) or not path.lower().endswith(_SUFFIXES):
        raise NotFoundError(f"job {job_id} has no such image.")
    data = read_end(pool, job, path, _MAX_BYTES + 1).data
    for media_type, signature in _SIGNATURES.items():
        if len(data) <= _MAX_BYTES and re.match(signature, data, re.DOTALL):
            return data, media_type
    raise NotFoundError("this is no PNG, JPEG or WebP image of up to 32 MiB.")


def _describe(images: list[_Image]) -> Json:
    return {
        "images": [
            {
                "path": file.path,
                "modified": file.modified,
                "size": file.size,
                "name": base_name(file.path),
                "job": job,
                "is_named": is_named,
            }
            for file, job, is_named in images[:_MAX_SHOWN]
        ]
    }


def _find(pool: PoolClient, jobs: Sequence[ClassAd]) -> list[_Image]:
    """Return the images that were written in a job's places between its start and its end, newest first."""
    jobs = [job for job in jobs if job.integer("JobStartDate")]
    if not jobs:
        return []
    places: dict[str, list[tuple[ClassAd, bool]]] = {}
    for job in jobs:
        for place, is_named in _places(job).items():
            places.setdefault(place, []).append((job, is_named))
    images: dict[str, _Image] = {}
    if spooled := [job for job in jobs if job.boolean("IsSpooled")]:
        # Each of these jobs has its files in a spool folder of its own.
        found = [
            file for job in spooled[:_MAX_SHOWN] for file in find_files(pool, job, _places(job), _SUFFIXES)
        ]
    else:
        found = find_files(pool, jobs[0], places, _SUFFIXES)
    first_start = min(job.integer("JobStartDate") for job in jobs)
    last = max(jobs, key=lambda job: (not state_of(job).has_ended, job.integer("EnteredCurrentStatus")))
    recent = (
        file for file in found if file.modified >= first_start and not is_written_later(last, file.modified)
    )
    for file in heapq.nlargest(_MAX_LOOKED_AT, recent, key=lambda file: file.modified):
        for job, is_named in (*places.get(file.path, ()), *places.get(folder_of(file.path), ())):
            if job.integer("JobStartDate") <= file.modified and not is_written_later(job, file.modified):
                images[file.path] = _Image(file, id_of(job), is_named)
                break
    return list(images.values())


def _places(job: ClassAd) -> dict[str, bool]:
    """Map each path that may be an image of the job to true, and each folder that may hold some to false."""
    folder = job.string("Iwd")
    names = [name for name in _output_names(job) if not is_url(name)]
    words = [word.strip("'\"") for word in re.split(r"[\s=<>;]+", " ".join(job_arguments(job)))]
    names += [word for word in (job.string("Out"), *words) if word.lower().endswith(_SUFFIXES)]
    files = [name for name in names if not _PATTERN.search(base_name(name))]
    places = {resolve(folder, name): name.lower().endswith(_SUFFIXES) for name in files}
    if not (job.string("TransferOutput") or any(places.values())):
        # The job may write anywhere. Its arguments may hold a pattern, such as frames/####.png.
        folders = [
            folder_of(resolve(folder, f"{word}_")) for word in words if "/" in word and not is_url(word)
        ]
        places = dict.fromkeys([folder, *folders], False) | places
    return dict(list(places.items())[:_MAX_PLACES_OF_A_JOB])


def _numbers(text: str) -> set[int]:
    return set(map(int, re.findall(r"[0-9]{1,18}", text)))


def _output_names(job: ClassAd) -> Iterator[str]:
    with contextlib.suppress(UserError, HoldError):
        remaps = output_remaps(job)
        yield from (
            f"{target}{base_name(name)}" if target.endswith("/") else target
            for name, target in remaps.items()
        )
        yield from (
            each.name or "." for each in listed_files(job, "TransferOutput", "") if each.name not in remaps
        )
