"""Dials the streams of one run, and serves each for the use that the schedd has allowed."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial

import structlog
import trio

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import holds
from pybatchd.common.job.nodes import node_number
from pybatchd.common.platform.job_process import FamilyEndedError
from pybatchd.common.platform.process_tracking.tracker import ProcessFamily
from pybatchd.common.platform.shells import HAS_TERMINALS, network_identity, shell_command
from pybatchd.common.protocol.frames import ProtocolError
from pybatchd.common.protocol.messages.session import Refusal
from pybatchd.common.protocol.messages.streams import (
    PART_BYTES,
    CommandEnded,
    ConnectPort,
    DialStream,
    JobFileRead,
    ReadJobFile,
    RunCommand,
    StreamOpened,
    StreamUse,
)
from pybatchd.daemons.runtime.net.link import GREETING_TIMEOUT_S, Link, LinkClosedError, run_session
from pybatchd.daemons.starter.execution.active_run import ActiveRun
from pybatchd.daemons.starter.execution.context import ExecutionContext
from pybatchd.daemons.starter.execution.tailing import Followers
from pybatchd.daemons.starter.runtimes.container_runtime import JobContainer
from pybatchd.daemons.starter.streams.channel import Channel
from pybatchd.daemons.starter.streams.launcher_files import LauncherFiles
from pybatchd.daemons.starter.streams.session import Entry, Session

# The command that submitted an interactive job waits at the schedd, so it arrives at once unless it is gone.
_ARRIVAL_S = 10.0
_CONTAINER_POLL_S = 0.05
_LOGGED_CHARACTERS = 1000
_NOT_RUNNING = "the job's program has not started yet, or has ended."
# Only a process in a container can reach the loopback interface of that container's own network.
_PORT_RELAY = """command -v python3 >/dev/null || exec nc 127.0.0.1 {port}
exec python3 -c 'import os, socket, threading
port = socket.create_connection(("localhost", {port}))
def send():
    for data in iter(lambda: os.read(0, 65536), b""): port.sendall(data)
    port.shutdown(socket.SHUT_WR)
threading.Thread(target=send, daemon=True).start()
with open(1, "wb") as out:
    for data in iter(lambda: port.recv(65536), b""): out.write(data); out.flush()'"""

log = structlog.get_logger()


class RunStreams:
    """A stream has a task of its own, so that a slow reader does not keep the run from ending."""

    def __init__(
        self,
        active: ActiveRun,
        context: ExecutionContext,
        read: Callable[[ReadJobFile], Awaitable[JobFileRead]],
    ) -> None:
        self.container: JobContainer | None = None
        self.followers = Followers()
        # Only a job with `parallel_start = first` has these.
        self.launcher_files: LauncherFiles | None = None
        self._active = active
        self._context = context
        self._read = read
        self._launched: dict[str, Session] = {}
        # The open shells, any of which keeps an interactive job in its slot.
        self._visitors = 0
        # These are cancelled when the run ends.
        self._scopes: set[trio.CancelScope] = set()
        self._is_closed = False

    async def dial(self, order: DialStream) -> None:
        spec = self._active.spec
        try:
            link = await self._context.network.dial_stream(spec.schedd_address, order.ticket)
        except (LinkClosedError, UserError, OSError) as error:
            log.warning("stream_not_opened", job=spec.job_id, reason=str(error))
        else:
            await run_session(link, partial(self._serve, order))

    async def await_user(self) -> None:
        """End an interactive job whose user does not come."""
        await self._until_closed(partial(trio.sleep, _ARRIVAL_S))
        self._end_if_deserted()

    def close(self) -> None:
        self._is_closed = True
        for scope in self._scopes:
            scope.cancel()
        for session in self._launched.values():
            session.give_up_if_detached()
        if self.launcher_files:
            self.launcher_files.close()

    async def _until_closed(self, work: Callable[[], Awaitable[None]]) -> None:
        if not self._is_closed:
            with trio.CancelScope() as scope:
                self._scopes.add(scope)
                try:
                    await work()
                finally:
                    self._scopes.remove(scope)

    def _end_if_deserted(self) -> None:
        active = self._active
        is_for_a_user = active.options.is_interactive and not node_number(active.spec.job)
        if is_for_a_user and not self._visitors and active.program and active.program.input_pipe:
            active.program.input_pipe.end()

    async def _serve(self, order: DialStream, link: Link) -> None:
        spec = self._active.spec
        if order.use is StreamUse.SHELL and not holds(self._context.enable_ssh_to_job, spec.slot, spec.job):
            log.warning("stream_denied", job=spec.job_id, user=order.user, reason="ENABLE_SSH_TO_JOB")
            problem = f"ENABLE_SSH_TO_JOB on its host does not allow a shell in job {spec.job_id}."
            link.send(Refusal(problem, "Ask that host's administrator.", is_denied=True))
            return
        network = "" if self.container and self.container.has_own_network else network_identity()
        link.send(
            StreamOpened(spec.run, spec.slot.string("Name") if spec.slot else "", network, HAS_TERMINALS)
        )
        try:
            if order.use is StreamUse.OUTPUT:
                await self._until_closed(partial(self._serve_reads, link))
            elif order.use is StreamUse.INPUT:
                await self._serve_input(link)
            else:
                await self._serve_visitor(order, link)
        except UserError as error:
            link.send(Refusal(error.problem, error.remedy))

    async def _serve_reads(self, link: Link) -> None:
        while True:
            request = await link.expect(ReadJobFile)
            self.followers.note_request(request)
            link.send(answer := await self._read(request))
            # The end of the run closes the link, which drops whatever has not left yet.
            await link.drain()
            self.followers.note_answer(request, answer)

    async def _serve_input(self, link: Link) -> None:
        if not (self._active.program and (pipe := self._active.program.input_pipe)):
            raise UserError("the job takes no input just now.")
        await pipe.carry(link, self._context.network.nursery)

    async def _serve_visitor(self, order: DialStream, link: Link) -> None:
        with trio.fail_after(GREETING_TIMEOUT_S):
            request = await link.receive()
        note_entry = partial(log.info, "job_entered", job=self._active.spec.job_id, user=order.user)
        if isinstance(request, RunCommand):
            note_entry(command=request.line[:_LOGGED_CHARACTERS], use=order.use)
            await self._run_command(link, request, is_lasting=order.use is StreamUse.LAUNCH)
        elif isinstance(request, ConnectPort) and order.use is StreamUse.SHELL and 0 < request.port < 2**16:
            note_entry(port=request.port)
            if self.container and self.container.has_own_network:
                await self._run_command(link, RunCommand(_PORT_RELAY.format(port=request.port)), False)
            else:
                await self._until_closed(partial(_connect_port, link, request.port))
        else:
            raise ProtocolError(f"it may not send that {type(request).__name__} on this stream")

    async def _run_command(self, link: Link, request: RunCommand, is_lasting: bool) -> None:
        if is_lasting and request.name in self._launched:
            await self._launched[request.name].carry(link)
            return
        async with trio.open_nursery() as nursery:
            self._visitors += not is_lasting
            try:
                session = await self._start_session(request, is_lasting)
                if is_lasting:
                    self._launched[request.name] = session
                nursery.start_soon(session.run)
                # An error on the link must not cancel `session.run`, which reaps the command.
                await run_session(link, session.carry)
            except UserError as error:
                link.send(Refusal(error.problem, error.remedy))
            finally:
                if not is_lasting:
                    self._visitors -= 1
                    self._end_if_deserted()

    async def _start_session(self, request: RunCommand, is_lasting: bool) -> Session:
        family, has_terminal = self._live_family(), bool(request.terminal) and HAS_TERMINALS
        if family.is_frozen and not is_lasting:
            raise UserError(f"job {self._active.spec.job_id} is suspended.", "Enter it once it continues.")
        session = Session(family, self._context.threads, has_terminal, is_lasting)
        try:
            terminal = request.terminal if has_terminal else ""
            entry = self._launch_entry(request) if is_lasting else await self._entry(request.line, terminal)
            await session.start(entry, request)
        except FamilyEndedError:
            raise UserError(_NOT_RUNNING) from None
        except (OSError, ValueError) as error:
            raise UserError(
                f"cannot start a shell in the job: {getattr(error, 'strerror', error)}."
            ) from None
        return session

    def _live_family(self) -> ProcessFamily:
        family = self._active.family
        if family is None or family.child is None or family.has_ended:
            raise UserError(_NOT_RUNNING)
        return family

    def _launch_entry(self, request: RunCommand) -> Entry:
        if not (self.launcher_files and self._active.plan):
            raise UserError("only a job with `parallel_start = first` starts commands on its nodes.")
        environment = self.launcher_files.environment_for(request, self._active.plan)
        return Entry(shell_command(request.line), environment, environment["PWD"])

    async def _entry(self, line: str, terminal: str) -> Entry:
        plan = self._active.plan
        assert plan
        added = {"TERM": terminal} if terminal else {}
        if self.container is None:
            return Entry(shell_command(line), plan.environment | added, plan.start_in)
        # The runtime may still be fetching the image.
        while child := self._live_family().child:
            if found := await self._context.threads.run(self.container.entry, child.pid, bool(terminal)):
                return Entry([*found[0], *shell_command(line)], found[1] | added, plan.scratch)
            await trio.sleep(_CONTAINER_POLL_S)
        raise FamilyEndedError


async def _connect_port(link: Link, port: int) -> None:
    try:
        # A server may listen on the loopback address of either IPv4 or IPv6.
        stream = await trio.open_tcp_stream("localhost", port)
    except OSError:
        raise UserError(f"nothing in the job listens on port {port}.") from None
    channel = Channel()

    async def write_input() -> None:
        await channel.write_input(stream)
        with contextlib.suppress(trio.BrokenResourceError):
            await stream.send_eof()
        has_input_ended.set()

    async def read_output() -> None:
        with contextlib.suppress(trio.BrokenResourceError):
            while data := await stream.receive_some(PART_BYTES):
                await channel.send_output(data)
        await channel.send_output(b"")
        await has_input_ended.wait()
        channel.end(CommandEnded(0))

    has_input_ended = trio.Event()
    async with stream, trio.open_nursery() as nursery:
        nursery.start_soon(write_input)
        nursery.start_soon(read_output)
        await channel.carry(link)
        nursery.cancel_scope.cancel()
