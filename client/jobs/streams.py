"""A command's end of a stream to a running job, which `common/protocol/messages/streams.py` describes."""

from __future__ import annotations

import contextlib
import queue
import select
import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.protocol.messages.streams import (
    WINDOW_BYTES,
    Attached,
    CommandEnded,
    MoreWanted,
    OpenStream,
    StreamData,
    StreamOpened,
    StreamUse,
)
from pybatchd.common.protocol.schema import Message
from pybatchd.rpc.connect import Connection, Target, connect_to_stream

# Windows runs a signal's handler only between two waits.
_SIGNAL_POLL_S = 0.25

# Given how much has been sent, this waits for the next part of the input. An empty part ends it.
ReadInput = Callable[[int], bytes]


class Stream(NamedTuple):
    connection: Connection
    opened: StreamOpened


def open_stream(
    target: Target,
    job: str,
    use: StreamUse,
    wait_s: float = 0.0,
    run: str = "",
    ticket: str = "",
    is_submitter: bool = False,
) -> Stream:
    """Return a connection to the job's starter, for the caller to close. Raises RefusedError."""
    with contextlib.ExitStack() as on_failure:
        connection = on_failure.enter_context(connect_to_stream(target, run, ticket))
        stream = Stream(connection, connection.ask(OpenStream(job, use, wait_s, is_submitter)))
        on_failure.pop_all()
    return stream


class Pump:
    """Carries one stream's data. Input and output each have a thread, since either may block for long."""

    def __init__(
        self, connection: Connection, read: ReadInput, write: Callable[[StreamData], object]
    ) -> None:
        self._connection = connection
        self._read = read
        self._write = write
        # A TLS socket must not be used by two threads at once.
        self._lock = threading.Lock()
        self._changed = threading.Condition()
        self._input_limit = 0
        self._is_over = False
        self._output: queue.SimpleQueue[StreamData | None] = queue.SimpleQueue()
        self._failure: BaseException | None = None

    def send(self, message: Message) -> None:
        """Send a message from any thread. If the connection has broken, `run` says so."""
        with self._lock:
            # A send that failed may have left half a frame, whose data the next frame would complete.
            if not (self._is_over or self._failure):
                self._guard(partial(self._connection.send, message))

    def run(self, tick: Callable[[], object] = lambda: None) -> CommandEnded:
        """Return once the command has ended and all of its output is written. `tick` is called often.

        Raise UnreachableError if the stream breaks or stalls, and whatever reading or writing raises.
        """
        writer = self._start_thread(self._write_output)
        try:
            self.send(MoreWanted(WINDOW_BYTES))
            ending = self._receive(tick)
        except UserError:
            self._close()
            writer.join()
            raise
        finally:
            self._close()
        writer.join()
        if self._failure:
            raise self._failure
        return ending

    def _close(self) -> None:
        self._output.put(None)
        with self._changed:
            self._is_over = True
            self._changed.notify()
        with self._lock:
            self._connection.close()

    def _receive(self, tick: Callable[[], object]) -> CommandEnded:
        connection = self._connection
        while not self._failure:
            tick()
            if not (connection.has_unread or select.select([connection], [], [], _SIGNAL_POLL_S)[0]):
                continue
            with self._lock:
                message = connection.receive()
            match message:
                case StreamData():
                    self._output.put(message)
                case MoreWanted():
                    with self._changed:
                        self._input_limit = message.up_to
                        self._changed.notify()
                case Attached(offset):
                    self._start_thread(partial(self._send_input, offset))
                case CommandEnded():
                    return message
        raise self._failure

    def _start_thread(self, work: Callable[[], None]) -> threading.Thread:
        thread = threading.Thread(target=self._guard, args=(work,), daemon=True)
        thread.start()
        return thread

    def _guard(self, work: Callable[[], None]) -> None:
        try:
            work()
        except (OSError, UserError) as error:
            self._failure = error

    def _send_input(self, offset: int) -> None:
        while True:
            with self._changed:
                while offset >= self._input_limit and not self._is_over:
                    self._changed.wait()
            if self._is_over:
                return
            data = self._read(offset)
            self.send(StreamData(data))
            if not data:
                return
            offset += len(data)

    def _write_output(self) -> None:
        written_bytes, limit = 0, WINDOW_BYTES
        while part := self._output.get():
            self._write(part)
            written_bytes += len(part.data)
            if limit - written_bytes <= WINDOW_BYTES // 2:
                self.send(MoreWanted(limit := written_bytes + WINDOW_BYTES))
