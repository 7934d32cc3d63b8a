"""In a personal pool every job runs under the owner's account, so whoever may submit can act as the owner."""

from __future__ import annotations

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import Home
from pybatchd.common.protocol.roles import HostRole

_SUBMITTERS = {
    HostRole.USER: "a remote user's jobs",
    HostRole.SUBMIT: "the jobs of a submit host's users",
    HostRole.WORKSTATION: "the jobs of a workstation's users",
}


def check_consent(home: Home, host_role: HostRole, may_act_as_owner: bool) -> None:
    """Refuse an invitation that gives away the owner's account, unless the owner has said that it may."""
    if host_role in _SUBMITTERS and not (home.is_system or may_act_as_owner):
        raise UserError(
            f"in a personal pool, {_SUBMITTERS[host_role]} run under your account. "
            "They can read and change all of your files, and the key that signs the pool's certificates.",
            "Add --may-act-as-me if you trust them with that. A system pool keeps users apart.",
        )
