"""What all executions of a starter share."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping

import attrs

from pybatchd.common.platform.process_tracking.tracker import ProcessTracker
from pybatchd.common.pool.home import Home
from pybatchd.daemons.runtime.container_runtimes import Runtime
from pybatchd.daemons.runtime.threads import Threads
from pybatchd.daemons.starter.events import ExecutionEvent
from pybatchd.daemons.starter.plan.cpu_share import CpuSettings
from pybatchd.daemons.starter.plan.environment import HostEnvironment
from pybatchd.daemons.starter.sandbox.scratch_folders import ScratchFolders
from pybatchd.daemons.starter.sandbox.shadow_links import ShadowLinks
from pybatchd.daemons.starter.sandbox.url_inputs import TransferSettings

# How long after a wake-up call the signal to end may still come.
_SUSPICION_S = 10.0


@attrs.define
class ExecutionContext:
    containers: ProcessTracker
    threads: Threads
    shadow: ShadowLinks
    surroundings: HostEnvironment
    home: Home
    folders: ScratchFolders
    post: Callable[[ExecutionEvent], None]
    transfer_settings: TransferSettings
    sample_interval_s: float = 1.0
    failure_delay_s: float = 0.0
    helper_grace_s: float = 0.0
    cpu: CpuSettings = attrs.Factory(CpuSettings)
    runtimes: Mapping[str, Runtime] = attrs.Factory(dict)
    woken_at: float = -math.inf

    def note_wake_up_call(self) -> None:
        self.woken_at = time.monotonic()

    def delay_for_report_s(self, is_failure: bool) -> float:
        """An exit may answer a signal that is about to end us too. A job that traps it may even succeed."""
        is_suspect = is_failure or time.monotonic() < self.woken_at + _SUSPICION_S
        return self.failure_delay_s if is_suspect else 0.0
