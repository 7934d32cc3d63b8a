"""Starts daemons in systemd scopes, which give them cgroups. Windows' Job Objects need no such step."""

import sys

if sys.platform == "win32":

    def scope_prefix(daemon: str) -> list[str]:
        return []

    class _NoScope:
        def provide(self) -> None:
            """There is nothing to provide."""

        def set_niceness(self, niceness: int) -> None:
            """Each job has its own priority class."""

    JOBS_SCOPE = _NoScope()
else:
    from pybatchd.common.platform.linux.process_tracking.scopes import JOBS_SCOPE, scope_prefix

__all__ = ["JOBS_SCOPE", "scope_prefix"]
