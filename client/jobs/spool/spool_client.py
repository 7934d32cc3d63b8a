"""A command's access to spools: it gets a ticket from the schedd for each job, and shows it to the shadow."""

from __future__ import annotations

import time
from collections.abc import Callable

from pybatchd.common.base.backoff import backoff_s
from pybatchd.common.base.errors import UserError
from pybatchd.common.protocol.frames import ProtocolError
from pybatchd.common.protocol.messages.queue import OpenSpool, QueryJobs, Selection, SpoolOpened
from pybatchd.common.protocol.messages.transfer import RunUnwanted, StillBusy, TransferDamaged, TransferFailed
from pybatchd.common.protocol.schema import Reply, Request
from pybatchd.common.transfer.errors import HoldError
from pybatchd.common.transfer.verification import MAX_TRANSFER_TRIES, DamagedError
from pybatchd.rpc.connect import (
    Connection,
    ConnectionLostError,
    RefusedError,
    Target,
    connect,
    connect_to_shadow,
)
from pybatchd.rpc.connection import retry
from pybatchd.terminal.display import printable

_MAX_BREAKS = 12
_FIRST_PAUSE_S = 0.01
# The schedd removes jobs that wait for their inputs once their command has been gone for 20 s.
_MAX_PAUSE_S = 5.0
_MAX_IDLE_S = 5.0
# The schedd remembers each ticket until its connection ends.
_TICKETS_PER_CONNECTION = 1000


class ShadowConnection:
    """A connection to a shadow, with the run name and the ticket of the current job."""

    def __init__(self, connection: Connection, user: str, while_busy: Callable[[], None]) -> None:
        self._while_busy = while_busy
        self.connection = connection
        self.user = user
        self.run = self.ticket = ""

    def answer(self, kind: type[Reply]) -> Reply:
        """Return the shadow's next answer, which must be of that kind. A reported failure is raised."""
        while isinstance(message := self.connection.receive(), StillBusy):
            self._while_busy()
        self._while_busy()
        if isinstance(message, kind):
            return message
        if isinstance(message, TransferFailed):
            raise HoldError(message.hold_code, message.hold_subcode, message.reason)
        if isinstance(message, TransferDamaged):
            raise DamagedError(message.name)
        if isinstance(message, RunUnwanted):
            raise ConnectionLostError("the job's spool is no longer open.")
        raise ProtocolError(f"expected {kind.__name__}, not {type(message).__name__}")


class SpoolClient:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._schedd: Connection | None = None
        self._shadow: ShadowConnection | None = None
        self._tickets = 0
        self._asked_at = 0.0

    def __enter__(self) -> SpoolClient:
        return self

    def __exit__(self, *_: object) -> None:
        self._disconnect()

    def ask(self, request: Request[Reply]) -> Reply:
        """Send the schedd a request, and resend it if the connection breaks. It must be safe to repeat."""
        return retry(lambda: self._ask_once(request), _MAX_BREAKS + 1)

    def transfer_files(self, job_id: str, user: str, transfer: Callable[[ShadowConnection], None]) -> None:
        """Run a transfer, and retry it after a break. Raises RefusedError if the schedd refuses the job."""
        breaks = damages = 0
        while True:
            opened = self._open(job_id)
            try:
                return transfer(self._shadow_for(user, opened))
            except DamagedError as damage:
                if (damages := damages + 1) == MAX_TRANSFER_TRIES:
                    raise self._failure(job_id, f"{damage} in {MAX_TRANSFER_TRIES} tries.") from None
            except (ConnectionLostError, RefusedError) as error:
                if (breaks := breaks + 1) == _MAX_BREAKS:
                    raise self._failure(job_id, str(error)) from None
            except ProtocolError as error:
                raise self._failure(job_id, f"the shadow's answer is faulty: {error}.") from None
            except BaseException:
                self._disconnect()
                raise
            self._disconnect()
            time.sleep(backoff_s(breaks, _FIRST_PAUSE_S, _MAX_PAUSE_S))

    def _open(self, job_id: str) -> SpoolOpened:
        self._tickets += 1
        if self._schedd and self._tickets % _TICKETS_PER_CONNECTION == 0:
            self._schedd.close()
            self._schedd = None
        return self.ask(OpenSpool(job_id))

    def _shadow_for(self, user: str, opened: SpoolOpened) -> ShadowConnection:
        run, ticket = opened.run, opened.ticket
        if self._shadow is None or self._shadow.user != user:
            self._disconnect_shadow()
            self._shadow = ShadowConnection(
                connect_to_shadow(self._target, run, ticket), user, self._keep_ticket
            )
        self._shadow.run, self._shadow.ticket = run, ticket
        return self._shadow

    def _ask_once(self, request: Request[Reply]) -> Reply:
        self._schedd = self._schedd or connect(self._target, "schedd")
        self._asked_at = time.monotonic()
        try:
            return self._schedd.ask(request)
        except ConnectionLostError:
            self._disconnect()
            raise

    def _keep_ticket(self) -> None:
        """Query the schedd, which would close an idle connection and so end the ticket in mid-transfer."""
        if time.monotonic() - self._asked_at > _MAX_IDLE_S:
            self._ask_once(QueryJobs(Selection(["0"])))

    def _failure(self, job_id: str, problem: str) -> UserError:
        self._disconnect()
        return UserError(f"the files of job {job_id} did not get through: {printable(problem)}")

    def _disconnect(self) -> None:
        self._disconnect_shadow()
        if self._schedd:
            self._schedd.close()
            self._schedd = None

    def _disconnect_shadow(self) -> None:
        if self._shadow:
            self._shadow.connection.close()
            self._shadow = None
