"""The orders that the starter's core gives to its shell."""

from __future__ import annotations

import attrs

from pybatchd.common.protocol.messages.nodes import NodeOrder
from pybatchd.common.protocol.messages.runs import FreezeRun
from pybatchd.common.protocol.messages.streams import DialStream
from pybatchd.daemons.starter.run_queue import RunQueue
from pybatchd.daemons.starter.runs import Bundle, StarterRun


@attrs.define
class OpenBundle:
    """Write the bundle into the journal, and begin to fetch its small inputs."""

    bundle: Bundle


@attrs.define
class CloseBundle:
    """Delete the bundle from the journal. No run of it is left."""

    bundle: Bundle


@attrs.define
class ServeSlot:
    """Run `first`, which has just got the slot, and then each run that `queue.pass_slot` returns.

    Post SlotProgress when the queue's next run is of another bundle, or there is none. A run that cannot be
    finished in the slot's thread ends this order: its result is posted as Finished, and the core passes the
    slot on.
    """

    queue: RunQueue
    first: StarterRun


@attrs.define
class AskToStop:
    """Thaw the job and send it a signal."""

    run: str
    # This is 0 if the job has had its signal already, and only the cause of the stop has changed.
    signal: int
    # An evicted job will run again, so the files that it leaves may be worth saving.
    is_eviction: bool


@attrs.define
class Kill:
    """Kill the job's processes now."""

    run: str
    # A held or removed job does not run again by itself, so its standard output and error are returned.
    is_hold_or_removal: bool = False


ExecutionOrder = OpenBundle | CloseBundle | ServeSlot | AskToStop | Kill | FreezeRun | NodeOrder | DialStream
