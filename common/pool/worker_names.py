"""The daemon names of shadows and starters. A personal pool has one of each, a system pool one an owner."""

# The domain of users who have no account on the submit host. No host trusts it.
REMOTE_DOMAIN = "remote"


def worker_name(kind: str, user: str, is_system_pool: bool) -> str:
    """`kind` is "shadow" or "starter", and `user` is `name@domain`."""
    return f"{kind}@{user}" if is_system_pool else kind


def kind_of(daemon: str) -> str:
    """The program that runs under that name."""
    return daemon.partition("@")[0]


def owner_of(daemon: str) -> str:
    """The user that a system pool's worker serves. Empty for any other daemon."""
    return daemon.partition("@")[2]
