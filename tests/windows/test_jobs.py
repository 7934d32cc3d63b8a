"""Jobs on Windows: what runs, what it is given, and its Job Object."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pybatchd.common.job.arguments import join_arguments
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.platform.windows.process.detached import real_python
from support.waiting import wait_until
from support.windows_pool import WindowsPool

REPORTS = """
    import json, os, sys
    print(json.dumps({"arguments": sys.argv[1:], "environment": dict(os.environ)}))
"""
# Its child, which it leaves to itself, adds to `beats` for ever.
TREE = """
    import os, subprocess, sys, time
    if sys.argv[1:] == ["child"]:
        open("child", "w").write(str(os.getpid()))
        while True:
            open("beats", "a").write(".")
            time.sleep(0.05)
    subprocess.Popen([sys.executable, __file__, "child"], creationflags=subprocess.DETACHED_PROCESS)
    try:
        while not os.path.exists("go"):
            time.sleep(0.05)
    except KeyboardInterrupt:
        open("farewell", "w").write("asked to stop")
"""
IN_PLACE = "should_transfer_files = NO\noutput = out\nerror = err\nlog = log\n"


def quoted(words):
    return '"' + join_arguments(words).replace('"', '""') + '"'


def finish(pool, text):
    return pool.wait_for_history(pool.submit(f"{IN_PLACE}{text}\nqueue"))


def hold_reason(pool, text):
    return pool.wait_for_status(pool.submit(f"{IN_PLACE}{text}\nqueue"), JobStatus.HELD)["HoldReason"]


def start_tree(pool):
    pool.write("tree.py", TREE)
    cluster = pool.submit(f"{IN_PLACE}executable = tree.py\nqueue")
    pool.wait_for_file("beats")
    return cluster, int(pool.wait_for_file("child"))


def test_a_script_gets_its_exact_arguments_and_a_case_insensitive_environment(pool):
    pool.write("report.py", REPORTS)
    words = ["a b", 'say "hi"', "C:\\my dir\\", "", "100%", "%PATH%", "a&b^c", "żółw", '\\"']
    finish(pool, f"executable = report.py\narguments = {quoted(words)}\nenvironment = path=C:\\a;C:\\b|Two=2")
    seen = json.loads(pool.read("out"))
    assert seen["arguments"] == words
    assert (seen["environment"]["PATH"], seen["environment"]["TWO"]) == ("C:\\a;C:\\b", "2")
    assert {"SYSTEMROOT", "TEMP", "APPDATA"} <= seen["environment"].keys()


def test_a_job_runs_below_normal_priority(pool):
    code = "import ctypes; exit(ctypes.windll.kernel32.GetPriorityClass(ctypes.c_void_p(-1)))"
    job = finish(pool, f"executable = {real_python()}\narguments = {quoted(['-c', code])}")
    assert job["ExitCode"] == subprocess.BELOW_NORMAL_PRIORITY_CLASS


@pytest.mark.parametrize("name", ["pass on.bat", "pass.CMD"])
def test_a_batch_file_gets_its_exact_arguments(pool, name):
    pool.write("report.py", REPORTS)
    pool.write(name, f'@"{sys.executable}" report.py %*\n@exit /b 7\n')
    words = ["a b", "a&b", "x^y", "a|b>c", "C:\\dir\\", "", "a=b,c", "wow!"]
    job = finish(pool, f"executable = {name}\narguments = {quoted(words)}")
    assert json.loads(pool.read("out"))["arguments"] == words
    assert job["ExitCode"] == 7


def test_a_job_whose_program_or_arguments_windows_cannot_run_is_held_with_the_reason(pool):
    pool.write("job.bat", "@echo %1")
    pool.write("job.exe", "not a program")
    assert "double quote" in hold_reason(pool, f"executable = job.bat\narguments = {quoted([chr(34)])}")
    folder = quoted(["C:\\my dir\\"])
    assert "final backslash" in hold_reason(pool, f"executable = job.bat\narguments = {folder}")
    assert "no Windows program" in hold_reason(pool, "executable = job.exe")


def test_a_job_may_write_anywhere_in_its_output_as_cygwin_requires(pool):
    script = """
        import ctypes, msvcrt, sys
        status, rights = ctypes.create_string_buffer(16), ctypes.c_uint32()
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(1))
        ctypes.windll.ntdll.NtQueryInformationFile(handle, status, ctypes.byref(rights), 4, 8)
        print("may write:", bool(rights.value & 2), flush=True)
        print("second", file=sys.stderr)
    """
    pool.write("rights.py", script)
    finish(pool, "executable = rights.py\nerror = OUT")
    assert pool.read("out").splitlines() == ["may write: True", "second"]


def test_a_percent_sign_reaches_a_batch_file(pool):
    pool.write("job.bat", "@echo %1")
    finish(pool, "executable = job.bat\narguments = frame_%04d.png")
    # Unlike the real one, Wine's cmd.exe expands the text of %1 again. It finds %0 there, the file's name.
    expected = f"frame_{pool.work / 'job.bat'}4d.png" if "WINEPREFIX" in os.environ else "frame_%04d.png"
    assert pool.read("out").strip() == expected


@pytest.mark.skipif("WINEPREFIX" not in os.environ, reason="it makes a share in Wine's folder")
def test_a_batch_file_on_a_share_that_no_drive_letter_reaches_is_held(pool):
    # Wine defines the letter, but opens no file through it.
    Path("Z:" + os.environ["WINEPREFIX"], "dosdevices/unc/nas/art/shot").mkdir(parents=True, exist_ok=True)
    text = f"executable = {pool.write('job.bat', '@cd')}\ninitialdir = \\\\nas\\art\\shot\nlog ="
    reasons = {hold_reason(pool, text), hold_reason(pool, text)}
    assert len(reasons) == 1, "both jobs should get the same letter"
    assert "cmd.exe needs a drive letter for \\\\nas\\art" in reasons.pop()


def test_a_32_bit_exit_code_is_reported_unchanged(pool):
    arguments = quoted(["-c", "import os; os._exit(0xC0000005 - 2**32)"])
    job = finish(pool, f"executable = {sys.executable}\narguments = {arguments}")
    assert (job["ExitCode"], job["ExitBySignal"]) == (0xC0000005, False)
    wait_until(lambda: f"(return value {0xC0000005})" in pool.read("log"), "the event")
    pool.run("pywait", "log")


def test_files_are_transferred_byte_for_byte_and_the_sandbox_is_removed(pool):
    data = bytes(range(256)) + b"\r\n\n"
    (pool.work / "sub").mkdir()
    (pool.work / "sub" / "in.bin").write_bytes(data)
    pool.write("copy.bat", "@copy /b in.bin back.bin >nul\n@attrib +r in.bin\n@echo one\n@echo two 1>&2")
    files = "transfer_input_files = sub\\in.bin\noutput = sub\\both\nerror = SUB/Both\n"
    pool.wait_for_history(pool.submit(f"executable = copy.bat\nshould_transfer_files = YES\n{files}queue"))
    assert (pool.work / "back.bin").read_bytes() == data
    assert pool.read("sub/both").split() == ["one", "two"]
    assert not (pool.work / "in.bin").exists()
    assert list(pool.home.execute_folder.iterdir()) == []


def test_a_jobs_whole_process_tree_is_suspended_resumed_asked_to_stop_and_killed(pool):
    cluster, child = start_tree(pool)
    pool.run("pysuspend", cluster)
    wait_until(lambda: "was suspended" in pool.read("log"), "the suspension")

    def stands_still():
        beats = pool.read("beats")
        time.sleep(1)
        return beats == pool.read("beats") and beats

    beats = wait_until(stands_still)
    pool.run("pycontinue", cluster)
    wait_until(lambda: pool.read("beats") != beats, "the child to go on")
    pool.run("pyrm", cluster)
    pool.wait_for_history(cluster)
    assert pool.read("farewell") == "asked to stop"
    assert not pool.is_alive(child)


def test_a_job_over_its_memory_request_is_held(pool):
    pool.write("hog.py", "import time\ndata = b'x' * 300_000_000\ntime.sleep(600)")
    assert "over its memory request of 100 MB" in hold_reason(
        pool, "executable = hog.py\nrequest_memory = 100"
    )


def test_a_job_outlives_every_daemon_but_its_starter(pool):
    cluster, child = start_tree(pool)
    for daemon in ("master", "collector", "negotiator", "schedd", "shadow", "startd"):
        pool.kill(daemon)
    pool.run("pymaster", "start")
    assert pool.is_alive(child)
    pool.write("go", "")
    job = pool.wait_for_history(cluster)
    assert (job["ExitCode"], job["NumJobStarts"]) == (0, 1)
    assert not pool.is_alive(child)


def test_the_jobs_of_a_killed_starter_die_with_it_and_run_again(pool):
    cluster, child = start_tree(pool)
    pool.kill("starter")
    wait_until(lambda: not pool.is_alive(child), "the child to die")
    pool.write("go", "")
    assert pool.wait_for_history(cluster)["NumJobStarts"] == 2


def test_a_desktop_runs_a_job_on_the_core_that_it_was_assigned(tmp_path):
    pool = WindowsPool(tmp_path)
    pool.start(
        "use POLICY : Desktop\nSTART = true\nIS_OWNER = false\nSUSPEND = false\nASSIGN_CPU_AFFINITY = true"
    )
    try:
        pool.write("cores.py", "import psutil; print(len(psutil.Process().cpu_affinity()))")
        finish(pool, "executable = cores.py")
        assert pool.read("out").strip() == "1"
        assert pool.run("pystatus", "-af", "OpSysAndVer").stdout.upper().startswith("WINDOWS")
    finally:
        pool.run("pymaster", "stop")
