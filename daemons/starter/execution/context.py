"""The services and settings that all executions of a starter share."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping

import attrs

from pybatchd.common.classad import Attribute
from pybatchd.common.platform.process_tracking.tracker import ProcessTracker
from pybatchd.common.pool.home import Home
from pybatchd.daemons.runtime.container_runtimes import Runtime
from pybatchd.daemons.runtime.net.network import Network
from pybatchd.daemons.runtime.threads import Threads
from pybatchd.daemons.starter.events import ExecutionEvent
from pybatchd.daemons.starter.execution.scratch_folders import ScratchFolders
from pybatchd.daemons.starter.journal import Journal
from pybatchd.daemons.starter.plan.cpu_share import CpuSettings
from pybatchd.daemons.starter.plan.environment import HostEnvironment
from pybatchd.daemons.starter.sandbox.input_cache import InputCache
from pybatchd.daemons.starter.sandbox.shadow_links import ShadowLinks
from pybatchd.daemons.starter.sandbox.transfer_settings import TransferSettings

# A scheduler that ends the job in which this pool runs sends SIGCONT, and SIGTERM within this time.
_SIGTERM_MAY_FOLLOW_S = 10.0


@attrs.define
class ExecutionContext:
    """What every execution needs. The shell makes one, and updates its settings on a reconfig."""

    tracker: ProcessTracker
    threads: Threads
    slot_threads: Threads
    journal: Journal
    network: Network
    shadow: ShadowLinks
    host: HostEnvironment
    home: Home
    folders: ScratchFolders
    post: Callable[[ExecutionEvent], None]
    transfer_settings: TransferSettings
    input_cache: InputCache
    sample_interval_s: float = 1.0
    failure_delay_s: float = 0.0
    helper_grace_s: float = 0.0
    enable_ssh_to_job: Attribute | None = None
    cpu: CpuSettings = attrs.Factory(CpuSettings)
    runtimes: Mapping[str, Runtime] = attrs.Factory(dict)
    sigcont_at: float = -math.inf

    def note_sigcont(self) -> None:
        self.sigcont_at = time.monotonic()

    def delay_for_report_s(self, is_failure: bool) -> float:
        """Return how long to wait before reporting a job's exit.

        The exit may be due to a signal that is about to end the starter too, and then the job should run
        again. After a SIGCONT even a success is in doubt, because the job may have trapped the signal.
        """
        is_suspect = is_failure or time.monotonic() < self.sigcont_at + _SIGTERM_MAY_FOLLOW_S
        return self.failure_delay_s if is_suspect else 0.0
