"""Getting the token of another account, with no special rights. Only SYSTEM can."""

from __future__ import annotations

import ctypes
from ctypes import wintypes

from pybatchd.common.platform.windows.accounts import authority, directory
from pybatchd.common.platform.windows.api.access import descriptor_from, set_rights
from pybatchd.common.platform.windows.api.names import is_pools_own
from pybatchd.common.platform.windows.api.process_handles import enable_privileges
from pybatchd.common.platform.windows.api.rights import ADMINISTRATORS, sid_bytes
from pybatchd.common.platform.windows.api.win32 import (
    CountedText,
    Handle,
    check_status,
    checked,
    function,
    made_handle,
)

NETWORK, BATCH, SERVICE = 3, 4, 5
# This is SERVICE_ACCOUNT_PASSWORD of lmaccess.h. Given it, Windows fetches the real one from the domain.
_MANAGED_PASSWORD = "_SA_{262E99C9-6160-4871-ACEC-4E61736B6F21}"
_S4U_LOGON = 12
_TCB_PRIVILEGE = 7
_ALL_OF_TOKEN, _IMPERSONATION, _PRIMARY = 0xF01FF, 2, 1
_DROP_PRIVILEGES_AND_POWERFUL_GROUPS = 0x1 | 0x4
_OWNER, _DEFAULT_RIGHTS, _INTEGRITY = 4, 6, 25
_MEDIUM_INTEGRITY, _IS_INTEGRITY = "S-1-16-8192", 0x20
_LONGEST_NAME_BYTES = 1024

_log_on = function("advapi32.LogonUserW", "sssuup:i")
_register = function("secur32.LsaRegisterLogonProcess", "ppp:u")
_deregister = function("secur32.LsaDeregisterLogonProcess", "p:u")
_find_package = function("secur32.LsaLookupAuthenticationPackage", "ppp:u")
_lsa_log_on = function("secur32.LsaLogonUser", "ppiupupppppppp:u")
_free_buffer = function("secur32.LsaFreeReturnBuffer", "p:u")
_allocate_id = function("advapi32.AllocateLocallyUniqueId", "p:i")
_duplicate = function("advapi32.DuplicateTokenEx", "pupiip:i")
_restrict = function("advapi32.CreateRestrictedToken", "puupupupp:i")
_set_information = function("advapi32.SetTokenInformation", "pipu:i")
_list_in = function("advapi32.GetSecurityDescriptorDacl", "pppp:i")


class _AsciiText(ctypes.Structure):
    _fields_ = (("size", wintypes.USHORT), ("room", wintypes.USHORT), ("text", ctypes.c_char_p))


class _Group(ctypes.Structure):
    _fields_ = (("sid", ctypes.c_char_p), ("attributes", wintypes.DWORD))


class _Source(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char * 8), ("identifier", wintypes.DWORD * 2))


class _S4uRequest(ctypes.Structure):
    """MSV1_0_S4U_LOGON and KERB_S4U_LOGON alike. The names must lie in the same piece of memory."""

    _fields_ = (
        ("kind", wintypes.DWORD),
        ("flags", wintypes.DWORD),
        ("names", CountedText * 2),
        ("storage", ctypes.c_char * _LONGEST_NAME_BYTES * 2),
    )


def token_for(sid: str) -> Handle:
    """Log on as the account, and return its token. Raises OSError."""
    entry = directory.entry_of(sid)
    if entry is None:
        raise OSError(f"Windows knows no account {sid}")
    with _full_token(sid, entry.domain, entry.name) as token:
        return without_special_rights(token, sid)


def password_token(domain: str, name: str, password: str, kind: int = BATCH) -> Handle:
    return made_handle(_log_on, name, domain, password, kind, 0)


def _full_token(sid: str, domain: str, name: str) -> Handle:
    if name.endswith("$"):
        return password_token(domain, name, _MANAGED_PASSWORD, SERVICE)
    if (password := authority.kept_password(sid)) is not None:
        return password_token(domain, name, password)
    is_local = domain.lower() == directory.domains().computer
    # People may log on over the network, but seldom as a batch job.
    kind = BATCH if is_local and is_pools_own(name) else NETWORK
    return s4u_token(
        b"MICROSOFT_AUTHENTICATION_PACKAGE_V1_0" if is_local else b"Kerberos", domain, name, kind
    )


def s4u_token(package_name: bytes, domain: str, name: str, kind: int) -> Handle:
    """Log on without a password. Such a logon has none to show to other hosts."""
    request, source = _S4uRequest(_S4U_LOGON), _Source(b"pybatchd")
    for text, storage, value in zip(request.names, request.storage, (name, domain), strict=True):
        storage.raw = data = value.encode("utf-16-le")
        text.size, text.room, text.address = len(data), len(data) + 2, ctypes.addressof(storage)
    checked(_allocate_id(source.identifier))
    lsa, package, origin = wintypes.HANDLE(), wintypes.ULONG(), _ascii(b"pybatchd")
    token, profile, quotas = wintypes.HANDLE(), wintypes.LPVOID(), (ctypes.c_uint64 * 6)()
    enable_privileges(_TCB_PRIVILEGE)
    check_status(_register(origin, ctypes.byref(lsa), ctypes.byref(wintypes.ULONG())), name)
    try:
        check_status(_find_package(lsa, _ascii(package_name), ctypes.byref(package)), name)
        asked = (lsa, origin, kind, package, ctypes.byref(request), ctypes.sizeof(request), None)
        rest = (source, profile, wintypes.ULONG(), ctypes.c_uint64(), token, quotas, wintypes.LONG())
        check_status(_lsa_log_on(*asked, *map(ctypes.byref, rest)), name)
    finally:
        _free_buffer(profile)
        _deregister(lsa)
    return Handle(token.value or 0)


def without_special_rights(token: Handle, sid: str) -> Handle:
    """Return a primary token like that of an administrator who is not elevated."""
    administrators = ctypes.byref(_Group(sid_bytes(ADMINISTRATORS)))
    with made_handle(_duplicate, token, _ALL_OF_TOKEN, None, _IMPERSONATION, _PRIMARY) as primary:
        flags = _DROP_PRIVILEGES_AND_POWERFUL_GROUPS
        limited = made_handle(_restrict, primary, flags, 1, administrators, 0, None, 0, None)
    # What an administrator makes would otherwise belong to a group that it has just left.
    rights, unused = wintypes.LPVOID(), ctypes.byref(wintypes.BOOL())
    for_the_account = f"D:(A;;GA;;;{sid})(A;;GA;;;SY)(A;;GA;;;BA)"
    set_rights(limited, for_the_account)
    checked(_list_in(descriptor_from(for_the_account), unused, ctypes.byref(rights), unused))
    level = _Group(sid_bytes(_MEDIUM_INTEGRITY), _IS_INTEGRITY)
    for subject, value in ((_OWNER, _Group(sid_bytes(sid))), (_DEFAULT_RIGHTS, rights), (_INTEGRITY, level)):
        checked(_set_information(limited, subject, ctypes.byref(value), ctypes.sizeof(value)))
    return limited


def _ascii(text: bytes) -> object:
    return ctypes.pointer(_AsciiText(len(text), len(text) + 1, text))
