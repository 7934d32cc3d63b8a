"""What Wine accepts without acting on it. These check what we ask of Windows, and how we take its answers."""

import ctypes
import os
import struct

import pytest

from pybatchd.common.platform.windows.accounts import directory, socket_owner
from pybatchd.common.platform.windows.accounts.account import account_name
from pybatchd.common.platform.windows.accounts.local_accounts import find_account
from pybatchd.common.platform.windows.api import access, job_objects, rights
from pybatchd.common.platform.windows.api.command_lines import command_line
from pybatchd.common.platform.windows.api.win32 import function
from pybatchd.common.platform.windows.files import ownership
from pybatchd.common.platform.windows.files.file_system import make_folder
from pybatchd.common.platform.windows.process_tracking import tracker
from pybatchd.common.platform.windows.service import service_control, service_host
from pybatchd.common.pool.home import Home
from pybatchd.hosts.checks.windows import run_host_checks

ANN, DAEMONS = "S-1-5-21-1-1-1-1001", "S-1-5-21-1-1-1-1002"


def as_windows_stores(text):
    descriptor = access.descriptor_from(text)
    size = function("advapi32.GetSecurityDescriptorLength", "p:u")(descriptor)
    return rights.parse_descriptor(ctypes.string_at(descriptor, size))


def test_an_owner_may_write_in_her_folder_but_not_move_it_or_change_its_rights():
    private = as_windows_stores(rights.folder_rights(ANN, ANN, 0o700))
    assert private.owner == ANN and not private.lets_others_read()
    # Neither DELETE, WRITE_DAC nor WRITE_OWNER, and OWNER RIGHTS takes away what an owner has anyway.
    assert [mask for sid, mask in private.grants if sid in (ANN, "S-1-3-4")] == [0x1201FF, 0x120080]
    assert (DAEMONS, 0x1200A9) in as_windows_stores(rights.folder_rights(ANN, DAEMONS, 0o710)).grants
    public = as_windows_stores(rights.folder_rights(rights.ADMINISTRATORS, rights.ADMINISTRATORS, 0o755))
    assert public.lets_others_read() and not public.lets_others_change(is_only_on_the_way=False)


def test_a_private_folder_sent_from_linux_inherits_the_rights_of_its_new_parent(tmp_path, monkeypatch):
    modes, mkdir = [], os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda path, mode: modes.append(mode) or mkdir(path, mode))
    make_folder(str(tmp_path / "results"), 0o700)
    assert (tmp_path / "results").is_dir() and modes == [0o777]


def test_a_stopped_service_reports_no_status_for_a_late_control_request(tmp_path, monkeypatch):
    states = []
    monkeypatch.setattr(service_host, "_register", lambda *_: 1)
    monkeypatch.setattr(service_host, "_set_status", lambda _, status: states.append(status[1]))
    service = service_host._Service(tmp_path)
    monkeypatch.setattr(service, "_run_master", lambda: 0)
    service.run()
    service._take_order(service_control.CONTROL_STOP)
    assert states == [service_control.START_PENDING, service_control.STOPPED]


def test_an_accounts_folder_is_removed_even_if_it_holds_read_only_files(tmp_path):
    (tmp_path / "hers" / "inner").mkdir(parents=True)
    (tmp_path / "hers" / "inner" / "file").write_bytes(b"x")
    os.chmod(tmp_path / "hers" / "inner" / "file", 0o444)
    (tmp_path / "other").write_bytes(b"kept")
    ownership.remove_accounts_folder(tmp_path / "hers")
    assert os.listdir(tmp_path) == ["other"]


def test_the_current_account_is_found_under_every_spelling_of_its_name():
    entry = directory.entry_of(directory.own_sid())
    spellings = (account_name(), f"{entry.domain}\\{entry.name}".upper(), f"{entry.domain}+{entry.name}")
    assert {find_account(each) for each in spellings} == {(account_name(), directory.own_sid())}
    assert find_account("nobody at all") is None


def test_a_proof_of_identity_works_once_and_only_for_its_own_connection():
    introduction = socket_owner.Introduction(None, "ab-1")
    assert introduction.answerer() is None
    assert [socket_owner.caller_account(None, label) for label in ("ab-2", "..\\x")] == [None, None]
    assert socket_owner.caller_account(None, "ab-1") == (
        "root" if directory.is_elevated() else account_name()
    )
    assert socket_owner.caller_account(None, "ab-1") is None
    assert introduction.answerer() == account_name()
    introduction.close()


def test_a_job_is_over_its_memory_limit_once_windows_refuses_it_an_allocation(tmp_path, monkeypatch):
    asked, really = {}, job_objects._set

    def set_information(job, subject, record, size):
        asked[subject] = ctypes.string_at(record, size)
        return really(job, subject, record, size)

    monkeypatch.setattr(job_objects, "_set", set_information)
    limited = tracker.ProcessTracker(Home(tmp_path), "auto").create(100 * 1024)
    # LimitFlags and JobMemoryLimit of JOBOBJECT_EXTENDED_LIMIT_INFORMATION.
    assert struct.unpack("<16xI100xQ16x", asked[9]) == (0x2600, (2 * 100 + 1024) * 2**20)
    assert not limited.measure().is_over_limit
    post = function("kernel32.PostQueuedCompletionStatus", "pupp:i")
    post(limited.job.port, job_objects.MEMORY_LIMIT_MESSAGE, None, None)
    assert limited.measure().is_over_limit and limited.final_reading().is_over_limit
    limited.release()


def test_windows_is_asked_to_stay_awake_and_then_to_sleep_as_usual(tmp_path, monkeypatch):
    states = []
    monkeypatch.setattr(tracker, "_set_execution_state", states.append)
    families = tracker.ProcessTracker(Home(tmp_path), "auto")
    families.keep_host_awake(True)
    families.keep_host_awake(False)
    assert states == [0x80000001, 0x80000000]


def test_a_powershell_script_is_given_as_a_file_so_that_its_arguments_are_not_code():
    line, _ = command_line(["C:\\my jobs\\run.PS1", "$(exit)", "a b"], {})
    assert line.endswith('-NonInteractive -ExecutionPolicy Bypass -File "C:\\my jobs\\run.PS1" $(exit) "a b"')


@pytest.mark.skipif("PYBATCHD_WINE_SCRIPTS" not in os.environ, reason="it expects Wine's gaps")
def test_the_host_checks_fail_for_features_that_wine_accepts_but_does_not_implement(tmp_path):
    passed = {check.subject: check.passed for check in run_host_checks(Home(tmp_path), [str(tmp_path)])}
    assert all(passed[name] for name in ("batch files", "Ctrl-C", "staying awake", f"share {tmp_path}"))
    assert not any(passed[name] for name in ("PowerShell", "memory limit", "CPU time"))
