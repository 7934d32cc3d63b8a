"""Stands in for what Wine lacks: more than one account, rights that are kept, and a firewall.

`switch_on` makes every Python that then starts for the service's pool load this file. A process is the
account that its USERNAME names, and elevated if that is none of ours. Rights are recorded, and not enforced.
"""

import ctypes
import json
import os
import struct
import sysconfig
from pathlib import Path

FOLDER = Path("C:\\stand-ins")
_HOOK = Path(sysconfig.get_path("purelib"), "stand_ins.pth")
_DOMAIN_SIDS = {"DESK": "S-1-5-21-1-1-1", "STUDIO": "S-1-5-21-2-2-2"}
_LOGON_FAILURE = 0xC000006D
_ADMINISTRATORS_ONLY = "O:BAD:(A;;FA;;;BA)"


def switch_on():
    for table in ("users", "processes", "rights", "logon-rights", "passwords", "profiles"):
        (FOLDER / table).mkdir(parents=True)
    signs = "str([os.getenv('PYBATCHD_HOME'), os.getenv('STAND_INS_FOR'), sys.orig_argv[-1]])"
    load = f"__import__('runpy').run_path({__file__!r})['take_over']()"
    hook = f"import os, sys; 'ProgramData' in {signs} and os.path.isdir({str(FOLDER)!r}) and {load}\n"
    # It stays, since any Python that is starting has it open.
    if not _HOOK.exists() or _HOOK.read_text("utf-8") != hook:
        _HOOK.write_text(hook, "utf-8")


def switch_off():
    import shutil

    shutil.rmtree(FOLDER, ignore_errors=True)


def add_user(name, comment="", domain="DESK"):
    sid = f"{_DOMAIN_SIDS[domain]}-{1000 + len(os.listdir(FOLDER / 'users'))}"
    (FOLDER / "users" / sid).write_text(json.dumps([domain, name]), "utf-8")
    return sid


def users():
    return {path.name: json.loads(path.read_bytes()) for path in (FOLDER / "users").iterdir()}


def sid_named(name):
    return next((sid for sid, parts in users().items() if "\\".join(parts).lower() == name.lower()), None)


def recalled(table, key):
    try:
        return (FOLDER / table / str(key)).read_text("utf-8")
    except FileNotFoundError:
        return None


def account_of_process(pid):
    return "\\".join(users().get(recalled("processes", pid), ["elevated"]))


def rights_of(path):
    return recalled("rights", os.lstat(path).st_ino)


def _record(table, key, text):
    path = FOLDER / table / str(key)
    if text is None:
        path.unlink(missing_ok=True)
    elif recalled(table, key) != text:
        path.write_text(text, "utf-8")


def take_over():
    _take_over_accounts()
    _take_over_rights()
    _take_over_logons()
    _take_over_firewall()


def _take_over_accounts():
    from pybatchd.common.platform.windows.accounts import authority, directory, socket_owner
    from pybatchd.common.platform.windows.api.names import Domains
    from pybatchd.common.platform.windows.api.rights import SYSTEM
    from pybatchd.common.platform.windows.api.win32 import function

    own = sid_named(f"{os.environ.get('USERDOMAIN')}\\{os.environ.get('USERNAME')}") or SYSTEM
    _record("processes", os.getpid(), own)

    def writer_sid(pipe, really=socket_owner.writer_sid):
        really(pipe)
        pid = ctypes.c_ulong()
        function("kernel32.GetNamedPipeClientProcessId", "pp:i")(pipe, ctypes.byref(pid))
        return recalled("processes", pid.value)

    socket_owner.writer_sid = writer_sid
    directory.domains = lambda: Domains("desk", "")
    directory.sid_named = sid_named
    directory.entry_of = lambda sid: (parts := users().get(sid)) and directory.Entry(*parts, True)
    directory.own_sid = lambda: own
    directory.is_elevated = lambda: own == SYSTEM
    # A record outlives its process, so it must never lead to a kill.
    directory.sid_of_process = lambda process: ""
    authority.add_user = add_user
    authority.delete_user = lambda name, sid: _record("users", sid, None)
    authority.grant = lambda sid, rights: _record("logon-rights", sid, " ".join(rights))
    authority.keep_password = lambda sid, password: _record("passwords", sid, password)
    authority.kept_password = lambda sid: recalled("passwords", sid)


def _take_over_rights():
    from pybatchd.common.platform.windows.api import access
    from pybatchd.common.platform.windows.api.win32 import Handle, function

    def number_of(handle):
        is_file = isinstance(handle, Handle) and function("kernel32.GetFileType", "p:u")(handle) == 1
        record = (ctypes.c_uint32 * 13)()
        if is_file and function("kernel32.GetFileInformationByHandle", "pp:i")(handle, record):
            return record[11] << 32 | record[12]
        return None

    def read_descriptor(handle, really=access.read_descriptor):
        if (number := number_of(handle)) is None:
            return really(handle)
        descriptor = access.descriptor_from(recalled("rights", number) or _ADMINISTRATORS_ONLY)
        return ctypes.string_at(
            descriptor, function("advapi32.GetSecurityDescriptorLength", "p:u")(descriptor)
        )

    def set_rights(handle, rights):
        access.descriptor_from(rights)
        if number := number_of(handle):
            _record("rights", number, rights)

    def create_folder(folder, rights):
        folder.mkdir()
        _record("rights", folder.stat().st_ino, rights)

    access.read_descriptor, access.set_rights, access.create_folder = (
        read_descriptor,
        set_rights,
        create_folder,
    )


def _take_over_logons():
    import shutil

    from pybatchd.common.platform.windows.accounts import logons, sessions
    from pybatchd.common.platform.windows.api.win32 import function, made_handle

    def own_token():
        return made_handle(function("advapi32.OpenProcessToken", "pup:i"), -1, 0xF01FF)

    def log_on(domain, name, password, kind=logons.BATCH):
        if password != "secret" and not (name.endswith("$") and kind == logons.SERVICE):
            raise OSError(0, "The password is wrong", None, 1326)
        return own_token()

    def log_on_without_password(lsa, origin, kind, package, request, size, groups, *results):
        """Reads the request as Microsoft lays out MSV1_0_S4U_LOGON, and asks for the right to log on."""
        data, start = ctypes.string_at(request, size), ctypes.addressof(request._obj)
        message, _, *texts = struct.unpack_from("<II" + "H6xQ" * 2, data)
        name, domain = (
            data[address - start :][:length].decode("utf-16-le") for length, address in (texts[:2], texts[2:])
        )
        sid = sid_named(f"{domain}\\{name}")
        rights = (recalled("logon-rights", sid) or "").split()
        may = "SeBatchLogonRight" in rights if kind == 4 else "SeDenyNetworkLogonRight" not in rights
        if not (message == 12 and sid and may):
            return _LOGON_FAILURE
        results[4]._obj.value = own_token().value
        return 0

    def begin(session, sid, name, really=sessions.Session.__init__):
        really(session, sid, name)
        session.sid = sid

    def variables(session, really=sessions.Session.variables):
        (domain, name), profile = users()[session.sid], FOLDER / "profiles" / session.sid
        profile.mkdir(exist_ok=True)
        folders = dict.fromkeys(("USERPROFILE", "APPDATA", "LOCALAPPDATA", "TEMP", "TMP"), str(profile))
        return {**really(session), **folders, "USERDOMAIN": domain, "USERNAME": name}

    logons.password_token = log_on
    logons._lsa_log_on = log_on_without_password
    logons._find_package = lambda *_: 0
    logons._set_information = lambda *_: 1
    sessions.Session.__init__, sessions.Session.variables = begin, variables
    sessions.delete_profile = lambda sid: not shutil.rmtree(FOLDER / "profiles" / sid, ignore_errors=True)


def _take_over_firewall():
    from pybatchd.common.platform.windows.service import firewall

    def netsh(verb, details=""):
        if verb == "show":
            return "" if recalled("", "rule") else "No rules match."
        _record("", "rule", details or None)
        return ""

    firewall.netsh = netsh
