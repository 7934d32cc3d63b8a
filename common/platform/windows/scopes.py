"""Windows has no systemd scopes. Job Objects need no such preparation."""


def scope_prefix(daemon: str) -> list[str]:
    return []


class JobsScope:
    def provide(self) -> None:
        """There is nothing to provide."""

    def set_niceness(self, niceness: int) -> None:
        """Each job has its own priority class."""


JOBS_SCOPE = JobsScope()


def remove_slice() -> None:
    """There is nothing to remove."""
