"""Who may do what with a file: writing that in SDDL, and judging it. It calls nothing of Windows."""

from __future__ import annotations

import struct
from typing import NamedTuple

SYSTEM = "S-1-5-18"
ADMINISTRATORS = "S-1-5-32-544"
_TRUSTED_INSTALLER = "S-1-5-80-956008885-3418522649-1831038044-1853292631-2271478464"
_EVERYONE, _WHOEVER_OWNS_IT = "S-1-1-0", "S-1-3-4"
_TRUSTED = (SYSTEM, ADMINISTRATORS, _TRUSTED_INSTALLER, _WHOEVER_OWNS_IT)

_ALL, _READ, _SEE_OWNER = 0x1F01FF, 0x1200A9, 0x120080
_DELETE, _CHANGE_RIGHTS = 0x10000, 0x40000 | 0x80000
# Each mask also has the generic rights that include the specific one.
_READING = 0x1 | 0x80000000 | 0x10000000
_WRITING = 0x2 | 0x4 | 0x40000000
_REPLACING = 0x40 | _DELETE | _CHANGE_RIGHTS | 0x10000000
_ALLOWING_TYPES = (0, 9)
_INHERIT_ONLY = 8


class Security(NamedTuple):
    owner: str
    # Each is a SID and a mask. Denials are left out, which errs on the side of suspicion.
    grants: list[tuple[str, int]]

    def lets_others_change(self, *, is_only_on_the_way: bool) -> bool:
        """Return whether others can change the file.

        For a folder on the way to ours, the right to add files does not count: it does no harm, and
        ProgramData gives it to everyone.
        """
        harmful = _REPLACING if is_only_on_the_way else _REPLACING | _WRITING
        return self.owner not in _TRUSTED or self._gives_others(harmful)

    def lets_others_read(self) -> bool:
        return self._gives_others(_READING)

    def _gives_others(self, rights: int) -> bool:
        return any(mask & rights and sid not in (*_TRUSTED, self.owner) for sid, mask in self.grants)


def folder_rights(owner: str, group: str, mode: int) -> str:
    """Return the rights nearest to a POSIX mode, for a folder and its contents.

    The owner can neither move the folder nor change its rights.
    """
    entries = [("OICI", _ALL, SYSTEM), ("OICI", _ALL, ADMINISTRATORS), ("", _SEE_OWNER, "AU")]
    if owner != ADMINISTRATORS:
        inside = _ALL & ~(_DELETE | _CHANGE_RIGHTS)
        entries += [("", inside, owner), ("OICIIO", _ALL, owner), ("", _SEE_OWNER, _WHOEVER_OWNS_IT)]
    if mode & 0o077:
        entries.append(("OICI", _READ, "AU" if mode & 0o007 else group))
    return _text(owner, entries)


def private_rights(owner: str, *, is_folder: bool = False) -> str:
    return _text(owner, [("OICI" * is_folder, _ALL, sid) for sid in (SYSTEM, ADMINISTRATORS, owner)])


def rights_of_one(account: str) -> str:
    """Return rights for that account and administrators alone. The file keeps its owner."""
    return private_rights(account).removeprefix(f"O:{account}")


def _text(owner: str, entries: list[tuple[str, int, str]]) -> str:
    return f"O:{owner}D:P" + "".join(f"(A;{flags};{mask:#x};;;{sid})" for flags, mask, sid in entries)


def parse_descriptor(data: bytes) -> Security:
    """Parse a self-relative SECURITY_DESCRIPTOR."""
    owner_at, list_at = struct.unpack_from("<4xI8xI", data)
    owner = sid_text(data[owner_at:]) if owner_at else ""
    if not list_at:
        return Security(owner, [(_EVERYONE, _ALL)])
    grants, at = [], list_at + 8
    for _ in range(struct.unpack_from("<4xH", data, list_at)[0]):
        kind, flags, size, mask = struct.unpack_from("<BBHI", data, at)
        if kind in _ALLOWING_TYPES and not flags & _INHERIT_ONLY:
            grants.append((sid_text(data[at + 8 :]), mask))
        at += size
    return Security(owner, grants)


def sid_text(data: bytes) -> str:
    parts = (data[0], int.from_bytes(data[2:8], "big"), *struct.unpack_from(f"<{data[1]}I", data, 8))
    return "S-" + "-".join(map(str, parts))


def sid_bytes(text: str) -> bytes:
    revision, authority, *parts = map(int, text.split("-")[1:])
    return (
        bytes((revision, len(parts))) + authority.to_bytes(6, "big") + struct.pack(f"<{len(parts)}I", *parts)
    )
