"""Fetches a run's inputs from its shadow, and the large ones only if the host's cache lacks them.

The shadow first sends the small files, and an offer for each large one. It hashes a file for an offer only
if the cache has one of that size, so a file that only one job needs is read once.
"""

from __future__ import annotations

import os
from collections.abc import Iterator

import trio

from pybatchd.common.protocol.messages.transfer import FetchInputs, InputForm, Piece, Pieces
from pybatchd.common.transfer.packing import INPUT
from pybatchd.common.transfer.verification import Verifier
from pybatchd.daemons.runtime.net.link import Link
from pybatchd.daemons.starter.run_spec import RunSpec
from pybatchd.daemons.starter.sandbox.cached_file import CachedFile, SpoiledError
from pybatchd.daemons.starter.sandbox.folder import Sandbox
from pybatchd.daemons.starter.sandbox.input_cache import ContentKey
from pybatchd.daemons.starter.sandbox.services import TransferServices
from pybatchd.daemons.starter.sandbox.shadow_links import expect_answer

# This many names of the greatest length fit in a frame.
_NAMES_PER_REQUEST = 10_000


class ShadowInputs:
    """Fills one run's sandbox. It raises HoldError and RunUnwantedError."""

    def __init__(self, spec: RunSpec, sandbox: Sandbox, services: TransferServices) -> None:
        self.fetched_bytes = self.cached_bytes = 0
        self._spec = spec
        self._sandbox = sandbox
        self._shadow = services.shadow
        self._threads = services.threads
        self._cache = services.input_cache
        # The offered files that are not in the sandbox yet, by name.
        self._offers: dict[str, Piece] = {}

    async def fetch(self) -> None:
        await self._ask(InputForm.OFFERS if self._cache.is_on else InputForm.DATA, [])
        while self._offers:
            await self._take_offers()

    async def check_shared_files(self) -> None:
        """Raise SpoiledError if a file that this job shared with others was changed while it ran."""
        spoiled = []
        for path, file in self._sandbox.links.items():
            if not await self._threads.run(file.is_intact_at, path):
                key = ContentKey(self._spec.user, file.size, file.checksum)
                await self._cache.drop(key, file, was_linked=True)
                spoiled.append(path[len(self._sandbox.path) + 1 :])
        if spoiled:
            raise SpoiledError(f"a job changed the common input {spoiled[0]}. From now on each gets a copy.")

    async def _take_offers(self) -> None:
        """Take a step with each offer: have it hashed, fetch it, copy it, or wait for another job's fetch."""
        cache, unhashed, missing, found, arrivals = self._cache, [], [], [], set()
        for offer in self._offers.values():
            key = self._key(offer)
            if not offer.checksum and cache.may_have(key):
                unhashed.append(offer)
            elif file := cache.find(key):
                found.append((offer, file))
            elif (arrival := cache.arrival_of(key)) is not None:
                arrivals.add(arrival)
            else:
                missing.append(offer)
        # No other task has run since the look-ups, so no other job is fetching these.
        with cache.fetching(map(self._key, missing)):
            # Copying comes first, since keeping the missing files may push these out of the cache.
            if found:
                await self._copy_from_cache(found)
            for offers in _in_requests(missing):
                await self._fetch_and_keep(offers)
        for offers in _in_requests(unhashed):
            await self._ask(InputForm.HASHED_OFFERS, [self._offers.pop(offer.name).name for offer in offers])
        for arrival in arrivals:
            await arrival.wait()

    async def _fetch_and_keep(self, offers: list[Piece]) -> None:
        arrived = await self._ask(InputForm.DATA, [self._offers.pop(offer.name).name for offer in offers])
        for offer in offers:
            # The file may have changed since the offer, so it is kept under the hash of what has arrived.
            if key := arrived.get(offer.name):
                path = os.path.join(self._sandbox.path, offer.name)
                file = await self._cache.keep(key, path, offer.mode, offer.is_common)
                if file and path in file.links:
                    self._sandbox.note_link(offer.name, file)

    async def _copy_from_cache(self, found: list[tuple[Piece, CachedFile]]) -> None:
        links = {
            offer.name for offer, _ in found if offer.is_common and self._cache.may_link(self._key(offer))
        }

        def place() -> list[bool]:
            return [self._sandbox.fill_from(file, offer, offer.name in links) for offer, file in found]

        # A link that an abandoned thread made would keep the file in the cache for ever.
        with trio.CancelScope(shield=bool(links)):
            for (offer, file), is_placed in zip(found, await self._threads.run(place), strict=True):
                if is_placed:
                    del self._offers[offer.name]
                    self.cached_bytes += file.size
                else:
                    await self._cache.drop(self._key(offer), file)

    def _key(self, offer: Piece) -> ContentKey:
        return ContentKey(self._spec.user, offer.offered_bytes, offer.checksum)

    async def _ask(self, form: InputForm, names: list[str]) -> dict[str, ContentKey]:
        """Make one request. Write its files and note its offers. Return the keys of the named files."""

        async def receive(link: Link) -> _Answer:
            link.send(FetchInputs(self._spec.run, self._spec.ticket, form, names))
            answer = _Answer(self._sandbox, self._spec.user, lists_files=bool(names))
            while True:
                batch = await expect_answer(link, Pieces)
                await self._threads.run(answer.take, batch)
                if batch.is_last:
                    return answer

        answer = await self._shadow.run_transfer(self._spec, INPUT, receive)
        self._offers |= answer.offers
        self.fetched_bytes += answer.fetched_bytes
        return answer.arrived


class _Answer:
    """What one try of a request has brought."""

    def __init__(self, sandbox: Sandbox, user: str, lists_files: bool) -> None:
        self.offers: dict[str, Piece] = {}
        self.arrived: dict[str, ContentKey] = {}
        self.fetched_bytes = self._file_bytes = 0
        self._sandbox = sandbox
        self._user = user
        self._lists_files = lists_files
        self._verifier = Verifier(INPUT)

    def take(self, batch: Pieces) -> None:
        self._verifier.check(batch)
        self._sandbox.fill([piece for piece in batch.pieces if not piece.offered_bytes])
        for piece in batch.pieces:
            self.fetched_bytes += len(piece.data)
            self._file_bytes = len(piece.data) + (self._file_bytes if piece.continues else 0)
            if piece.offered_bytes:
                self.offers[piece.name] = piece
            elif piece.is_restored:
                # A checkpoint's file replaces the input of that name.
                self.offers.pop(piece.name, None)
            elif piece.checksum and self._lists_files:
                self.arrived[piece.name] = ContentKey(self._user, self._file_bytes, piece.checksum)


def _in_requests(offers: list[Piece]) -> Iterator[list[Piece]]:
    for first in range(0, len(offers), _NAMES_PER_REQUEST):
        yield offers[first : first + _NAMES_PER_REQUEST]
