"""The daemon names of workers, which are the shadows and starters.

A personal pool has one of each. A system pool has one of each for every job owner.
"""

# The domain of users who have no account on the submit host. No host trusts it.
REMOTE_DOMAIN = "remote"


def worker_name(kind: str, user: str, is_system_pool: bool) -> str:
    """Return the name of the "shadow" or "starter" that serves `user`, who is `name@domain`."""
    return f"{kind}@{user}" if is_system_pool else kind


def kind_of(daemon: str) -> str:
    """Return the kind of daemon that a name stands for: "shadow" for "shadow@ann@lab"."""
    return daemon.partition("@")[0]


def owner_of(daemon: str) -> str:
    """Return the user that a system pool's worker serves, or "" for any other daemon."""
    return daemon.partition("@")[2]
