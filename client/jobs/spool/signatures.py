"""Signatures, which prove that the user and not the server chose where a job's outputs go.

A job's ad comes back from the server, which could have changed it. So pysubmit signs those attributes, with
a key that never leaves the user's host.
"""

from __future__ import annotations

import contextlib
import hmac
import json
import os
from pathlib import Path

from pybatchd.common.classad import Attribute, ClassAd
from pybatchd.common.platform.account import user_data_folder
from pybatchd.common.platform.user_files import sync_descriptor, write_all
from pybatchd.common.pool.home import Home

SIGNATURE_ATTRIBUTE = "SpoolSeal"
_TEXTS = (
    "Iwd",
    "Cmd",
    "Out",
    "Err",
    "UserLog",
    "TransferOutput",
    "TransferOutputRemaps",
    "OutputDestination",
)
_SWITCHES = {
    "TransferExecutable": True,
    "TransferOut": True,
    "TransferErr": True,
    "PreserveRelativePaths": False,
}
SIGNED_ATTRIBUTES = ("ClusterId", "ProcId", *_TEXTS, *_SWITCHES)
_KEY_BYTES = 32


def output_places(job: ClassAd) -> ClassAd:
    """Return the attributes that decide where outputs go, evaluated so that they cannot change later."""
    places: dict[str, Attribute] = {name: job.integer(name) for name in ("ClusterId", "ProcId")}
    places |= {name: job.string(name) for name in _TEXTS if name in job}
    return ClassAd(places | {name: job.boolean(name, default) for name, default in _SWITCHES.items()})


class Signer:
    """Signs and verifies output places with this user's key, which is made on first use."""

    def __init__(self, home: Home) -> None:
        # A user cannot write in a system pool's folder.
        path = Path(user_data_folder(), "pybatchd-spool.key") if home.is_system else home.path / "spool.key"
        if not path.exists():
            _create_key(path)
        self._key = path.read_bytes()

    def sign(self, places: ClassAd) -> str:
        return hmac.digest(self._key, json.dumps(places.flat()).encode("ascii"), "sha256").hex()

    def is_signed(self, places: ClassAd, signature: str) -> bool:
        return signature.isascii() and hmac.compare_digest(signature, self.sign(places))


def _create_key(path: Path) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        write_all(descriptor, os.urandom(_KEY_BYTES))
        sync_descriptor(descriptor)
        # If two commands make a key at once, the first link wins and both use that key.
        with contextlib.suppress(FileExistsError):
            os.link(draft, path)
    finally:
        os.close(descriptor)
        draft.unlink()
