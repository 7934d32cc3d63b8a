"""The daemon names of workers, which are the shadows and starters.

A personal pool has one of each. A system pool has one of each for every job owner.
"""

# The domain of users who have no account on the submit host. No host trusts it.
REMOTE_DOMAIN = "remote"
# This follows the user of a workstation's job on the central host. No domain can end like this, so the job
# runs under a pool account there.
FROM_WORKSTATION = "+workstation"


def worker_name(kind: str, user: str, is_system_pool: bool) -> str:
    """Return the name of the "shadow" or "starter" that serves `user`, who is `name@domain`."""
    return f"{kind}@{user}" if is_system_pool else kind


def in_domain(user: str, domain: str) -> str:
    """Return the present name of a queued job's owner, since the host's UID_DOMAIN may have changed."""
    name, _, earlier = user.rpartition("@")
    return f"{name}@{domain}" if name and domain and earlier != REMOTE_DOMAIN else user


def is_same_person(one: str, other: str) -> bool:
    """Whether two Users of one queue are the same account."""
    return one == other or in_domain(one, "here") == in_domain(other, "here")


def kind_of(daemon: str) -> str:
    """Return the kind of daemon that a name stands for: "shadow" for "shadow@ann@lab"."""
    return daemon.partition("@")[0]


def owner_of(daemon: str) -> str:
    """Return the user that a system pool's worker serves, or "" for any other daemon."""
    return daemon.partition("@")[2]
