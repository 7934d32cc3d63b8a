"""What the transfers of all runs of a starter share."""

from __future__ import annotations

from typing import Protocol

from pybatchd.common.platform.process_tracking.tracker import ProcessTracker
from pybatchd.daemons.runtime.threads import Threads
from pybatchd.daemons.starter.plan.environment import HostEnvironment
from pybatchd.daemons.starter.sandbox.input_cache import InputCache
from pybatchd.daemons.starter.sandbox.shadow_links import ShadowLinks
from pybatchd.daemons.starter.sandbox.transfer_settings import TransferSettings


class TransferServices(Protocol):
    """The part of the starter's ExecutionContext that transfers use."""

    shadow: ShadowLinks
    threads: Threads
    tracker: ProcessTracker
    host: HostEnvironment
    input_cache: InputCache
    transfer_settings: TransferSettings
