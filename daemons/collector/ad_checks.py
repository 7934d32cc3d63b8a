"""The checks that an ad must pass before the collector stores it."""

from __future__ import annotations

import math

from pybatchd.common.classad import ClassAd
from pybatchd.common.pool.home import Address
from pybatchd.common.pool.security.vouching import is_slot_of
from pybatchd.common.protocol.messages.ads import AdKey
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.events import Peer

MAX_AD_BYTES = 2**20
MAX_NAME_LENGTH = 255

_JOB_TOTALS = ("TotalIdleJobs", "TotalRunningJobs", "TotalHeldJobs")
_AMOUNTS = {
    "machine": ("Cpus", "Memory", "Disk"),
    "scheduler": _JOB_TOTALS,
    "submitter": ("IdleJobs", "RunningJobs", "HeldJobs"),
}
_STRINGS = {"machine": ("State", "Activity", "MachineResources", "RemoteUser")}


def key_of(ad: ClassAd) -> AdKey:
    """Return the ad's key. A part that the ad lacks is empty."""
    return canonical(AdKey(_text(ad, "MyType"), _text(ad, "Name"), _text(ad, "ScheddName")))


def canonical(key: AdKey) -> AdKey:
    kind = key.type.lower()
    return AdKey(kind, key.name, key.schedd if kind == "submitter" else "")


def find_flaw(ad: ClassAd, size_bytes: int) -> str | None:
    """Return what is malformed in the ad, or None."""
    if size_bytes > MAX_AD_BYTES:
        return f"its {size_bytes} bytes are over the limit of {MAX_AD_BYTES}"
    kind = _text(ad, "MyType").lower()
    names = ["MyType", "Name", "ScheddName"] if kind == "submitter" else ["MyType", "Name"]
    flaws = [
        *(_name_flaw(ad, name) for name in names),
        _address_flaw(ad) if kind in ("scheduler", "submitter") else None,
        *(_amount_flaw(ad, name) for name in (*_AMOUNTS.get(kind, ()), "ClassAdLifetime") if name in ad),
        *(_string_flaw(ad, name) for name in _STRINGS.get(kind, ()) if name in ad),
    ]
    return "; ".join(filter(None, flaws)) or None


def find_impersonation(ad: ClassAd, key: AdKey, sender: Peer) -> str | None:
    """Return why the ad speaks for a host or user that its remote sender may not speak for, or None."""
    host = sender.host
    if key.type not in (("machine",) if sender.role is Role.STARTD else ("scheduler", "submitter")):
        return f"the {sender.role} of {host} may not advertise this type"
    is_own = {
        "machine": is_slot_of(key.name, host),
        "scheduler": key.name == host,
        "submitter": key.schedd == host,
    }
    if not is_own[key.type] or any(ad.get(name) not in (None, host) for name in ("Machine", "StartdName")):
        return f"{host} may advertise only under its own name"
    if key.type == "submitter" and not (sender.vouching and sender.vouching.covers_submitter(key.name)):
        return f"{host} may vouch only for {sender.vouching}"
    return None


def _text(ad: ClassAd, name: str) -> str:
    # Only a literal string counts, because an expression could give another name later.
    value = ad.get(name)
    return value[: MAX_NAME_LENGTH + 1] if isinstance(value, str) else ""


def _string_flaw(ad: ClassAd, name: str) -> str | None:
    if name not in ad:
        return f"it has no {name}"
    return None if isinstance(ad[name], str) else f"its {name} is not a string in double quotes"


def _name_flaw(ad: ClassAd, name: str) -> str | None:
    text = _text(ad, name)
    if flaw := _string_flaw(ad, name):
        return flaw
    if not text.strip():
        return f"its {name} is empty"
    if len(text) > MAX_NAME_LENGTH:
        return f"its {name} is longer than {MAX_NAME_LENGTH} characters"
    return None if text.isprintable() else f"its {name} has an unprintable character"


def _address_flaw(ad: ClassAd) -> str | None:
    name = "ScheddIpAddr" if "ScheddIpAddr" in ad and "MyAddress" not in ad else "MyAddress"
    if name not in ad:
        return "it has no address (MyAddress)"
    if flaw := _string_flaw(ad, name):
        return flaw
    try:
        host = Address.parse(ad.string(name)).host
    except ValueError:
        return f"its {name} is not an address such as <127.0.0.1:9618>"
    return None if len(host) <= MAX_NAME_LENGTH else f"the host in its {name} is too long"


def _amount_flaw(ad: ClassAd, name: str) -> str | None:
    value = ad.evaluate(name, now=0)
    is_amount = isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf
    return None if is_amount else f"its {name} is not a number from 0 up"
