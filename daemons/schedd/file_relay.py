"""The part of the schedd's shell that joins a caller to the shadow that reads a job's files."""

from __future__ import annotations

from collections.abc import Callable

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.protocol.frames import PROTOCOL_VERSION
from pybatchd.common.protocol.messages.owner_files import OpenJobFiles, ServeJobFiles
from pybatchd.common.protocol.messages.session import Hello
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.net.endpoint import Dial
from pybatchd.daemons.runtime.net.link import Link, next_request
from pybatchd.daemons.runtime.net.relay import copy_both_ways, dial_patiently
from pybatchd.daemons.schedd.requests.authorization import refusal_for
from pybatchd.daemons.schedd.requests.job_streams import JobStreams
from pybatchd.daemons.schedd.workers import ShadowWanted


@attrs.define
class FileRelay:
    """Serves the connections whose Hello asks for "files"."""

    # The schedd may replace its core, so this is asked anew each time.
    _streams: Callable[[], JobStreams]
    _dial: Dial
    _post: Callable[[ShadowWanted], None]

    async def serve(self, link: Link) -> None:
        request = await next_request(link)
        try:
            if not isinstance(request, OpenJobFiles):
                raise UserError(f"{type(request).__name__} does not open a job's files.")
            shadow, job = self._streams().files_of(link.peer, request.job)
            self._post(ShadowWanted(shadow))
            hello = Hello(PROTOCOL_VERSION, Role.CLIENT, "", name=ServeJobFiles.__name__)
            with await dial_patiently(self._dial, shadow, hello) as onward:
                onward.send(ServeJobFiles(job))
                await copy_both_ways(link, onward)
        except UserError as error:
            link.send(refusal_for(error))
