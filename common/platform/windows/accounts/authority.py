"""Changing this host's accounts: making them, their logon rights, and the one password that may be kept."""

from __future__ import annotations

import ctypes
import secrets
from collections.abc import Sequence
from ctypes import wintypes

from pybatchd.common.platform.windows.accounts.directory import free_policy_memory, open_policy
from pybatchd.common.platform.windows.api.rights import sid_bytes
from pybatchd.common.platform.windows.api.win32 import CountedText, check_status, function, windows_error

_ORDINARY_USER = 1
# UF_SCRIPT, which is required, UF_PASSWD_CANT_CHANGE and UF_DONT_EXPIRE_PASSWD.
_USER_FLAGS = 0x1 | 0x40 | 0x10000
_CREATE_ACCOUNT_AND_LOOK_UP, _CREATE_SECRET, _READ_SECRET = 0x810, 0x20, 0x4
_STATUS_NAME_NOT_FOUND = 0xC0000034

_add_user = function("netapi32.NetUserAdd", "supp:u")
_delete_user = function("netapi32.NetUserDel", "ss:u")
_add_rights = function("advapi32.LsaAddAccountRights", "pppu:u")
_remove_rights = function("advapi32.LsaRemoveAccountRights", "ppipu:u")
_store_secret = function("advapi32.LsaStorePrivateData", "ppp:u")
_retrieve_secret = function("advapi32.LsaRetrievePrivateData", "ppp:u")


class _NewUser(ctypes.Structure):
    _fields_ = (
        ("name", wintypes.LPWSTR),
        ("password", wintypes.LPWSTR),
        ("password_age", wintypes.DWORD),
        ("privilege", wintypes.DWORD),
        ("home", wintypes.LPWSTR),
        ("comment", wintypes.LPWSTR),
        ("flags", wintypes.DWORD),
        ("script", wintypes.LPWSTR),
    )


def add_user(name: str, comment: str) -> None:
    """Create an account that is in no group, and whose password nobody learns."""
    # The ending satisfies any rule on the kinds of character.
    password = f"{secrets.token_urlsafe(48)}aA1!"
    user = _NewUser(name, password, 0, _ORDINARY_USER, None, comment, _USER_FLAGS, None)
    if code := _add_user(None, 1, ctypes.byref(user), None):
        raise windows_error(code, name)


def delete_user(name: str, sid: str) -> None:
    with open_policy(_CREATE_ACCOUNT_AND_LOOK_UP) as policy:
        _remove_rights(policy, sid_bytes(sid), True, None, 0)
    if code := _delete_user(None, name):
        raise windows_error(code, name)


def grant(sid: str, rights: Sequence[str]) -> None:
    """Grant logon rights, such as SeBatchLogonRight."""
    texts = (CountedText * len(rights))(*map(CountedText.of, rights))
    with open_policy(_CREATE_ACCOUNT_AND_LOOK_UP) as policy:
        check_status(_add_rights(policy, sid_bytes(sid), texts, len(rights)))


def keep_password(sid: str, password: str | None) -> None:
    """Store the password where Windows keeps those of services, for administrators only. None deletes it."""
    secret = None if password is None else ctypes.byref(CountedText.of(password))
    with open_policy(_CREATE_SECRET) as policy:
        status = _store_secret(policy, ctypes.byref(_secret_name(sid)), secret)
    if status != _STATUS_NAME_NOT_FOUND:
        check_status(status)


def kept_password(sid: str) -> str | None:
    found = ctypes.POINTER(CountedText)()
    with open_policy(_READ_SECRET) as policy:
        if _retrieve_secret(policy, ctypes.byref(_secret_name(sid)), ctypes.byref(found)) or not found:
            return None
    password = str(found.contents)
    free_policy_memory(found)
    return password


def _secret_name(sid: str) -> CountedText:
    # A secret with this prefix cannot be read from another host.
    return CountedText.of(f"L$pybatchd-{sid}")
