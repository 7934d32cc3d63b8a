"""Which slots and users a host may speak for."""

from __future__ import annotations

from pybatchd.common.pool.worker_names import REMOTE_DOMAIN


def is_slot_of(name: str, host: str) -> bool:
    return name.rpartition("@")[2] == host


def is_user_of(user: str, domain: str) -> bool:
    """Whether `user` is `name@domain`, or is a remote user, who belongs to no host's domain."""
    name, _, rest = user.rpartition("@")
    return bool(name) and (rest.lower() == domain.lower() or rest == REMOTE_DOMAIN)
