"""Asking Windows who is who. Accounts go by their SIDs, as text."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator
from ctypes import wintypes
from functools import cache
from typing import NamedTuple

from pybatchd.common.platform.windows.api.names import Domains
from pybatchd.common.platform.windows.api.process_handles import ProcessHandle
from pybatchd.common.platform.windows.api.rights import sid_bytes, sid_text
from pybatchd.common.platform.windows.api.win32 import (
    CountedText,
    Handle,
    check_status,
    checked,
    function,
    made_handle,
)

_LONGEST_NAME = 257
_LONGEST_SID_BYTES = 68
_SID_OF_A_USER = 1
_OWN_TOKEN = -4
_TOKEN_QUERY, _TOKEN_USER = 8, 1
_VIEW_POLICY, _DNS_DOMAIN_INFORMATION = 1, 12

_look_up_name = function("advapi32.LookupAccountNameW", "ssppppp:i")
_look_up_sid = function("advapi32.LookupAccountSidW", "spppppp:i")
_sid_length = function("advapi32.GetLengthSid", "p:u")
_token_information = function("advapi32.GetTokenInformation", "pipup:i")
_open_process_token = function("advapi32.OpenProcessToken", "pup:i")
_is_administrator = function("shell32.IsUserAnAdmin", ":i")
_computer_name = function("kernel32.GetComputerNameW", "pp:i")
_open_policy = function("advapi32.LsaOpenPolicy", "ppup:u")
_query_policy = function("advapi32.LsaQueryInformationPolicy", "pip:u")
_close_policy = function("advapi32.LsaClose", "p:u")
free_policy_memory = function("advapi32.LsaFreeMemory", "p:u")


class Entry(NamedTuple):
    domain: str
    name: str
    is_user: bool


class _DnsDomain(ctypes.Structure):
    _fields_ = (("names", CountedText * 3), ("guid", wintypes.DWORD * 4), ("sid", wintypes.LPVOID))


def sid_named(name: str) -> str | None:
    sid, size = ctypes.create_string_buffer(_LONGEST_SID_BYTES), wintypes.DWORD(_LONGEST_SID_BYTES)
    is_known = _look_up_name(None, name, sid, ctypes.byref(size), *_room(), ctypes.byref(wintypes.DWORD()))
    return sid_text(sid.raw) if is_known else None


def entry_of(sid: str) -> Entry | None:
    name, domain, kind = _room(), _room(), wintypes.DWORD()
    if not _look_up_sid(None, sid_bytes(sid), *name, *domain, ctypes.byref(kind)):
        return None
    return Entry(domain[0].value, name[0].value, kind.value == _SID_OF_A_USER)


@cache
def domains() -> Domains:
    """Return this host's name and its domain's, without using the network."""
    computer, found = _room(), ctypes.POINTER(_DnsDomain)()
    checked(_computer_name(*computer))
    with open_policy(_VIEW_POLICY) as policy:
        check_status(_query_policy(policy, _DNS_DOMAIN_INFORMATION, ctypes.byref(found)))
    joined = str(found.contents.names[0]) if found.contents.sid else ""
    free_policy_memory(found)
    return Domains(computer[0].value.lower(), joined.lower())


@cache
def own_sid() -> str:
    return sid_of_token(_OWN_TOKEN)


def is_elevated() -> bool:
    return bool(_is_administrator())


def sid_of_process(process: ProcessHandle) -> str:
    with made_handle(_open_process_token, process, _TOKEN_QUERY) as token:
        return sid_of_token(token)


def sid_of_token(token: Handle | int) -> str:
    record = ctypes.create_string_buffer(2 * _LONGEST_SID_BYTES)
    checked(_token_information(token, _TOKEN_USER, record, len(record), ctypes.byref(wintypes.DWORD())))
    address = wintypes.LPVOID.from_buffer(record)
    return sid_text(ctypes.string_at(address, _sid_length(address)))


@contextlib.contextmanager
def open_policy(access: int) -> Iterator[wintypes.HANDLE]:
    """Open the policy of this host's Local Security Authority."""
    policy, no_attributes = wintypes.HANDLE(), (wintypes.LPVOID * 6)()
    check_status(_open_policy(None, no_attributes, access, ctypes.byref(policy)))
    try:
        yield policy
    finally:
        _close_policy(policy)


def _room() -> tuple[ctypes.Array[ctypes.c_wchar], object]:
    return ctypes.create_unicode_buffer(_LONGEST_NAME), ctypes.pointer(wintypes.DWORD(_LONGEST_NAME))
