"""A Linux host that has every role, with a Windows submit host and a Windows execute host."""

import os
import subprocess
from pathlib import Path

import pytest

from support.hosts import Lab
from support.pool import Pool
from support.waiting import PATIENCE_S, wait_until

DATA = bytes(range(256)) + b"\r\n\n"
EITHER_SYSTEM = """
    executable = job.$$(OpSys).bat
    should_transfer_files = YES
    transfer_input_files = {folder}in.bin
    output = {folder}$(system).out
    log = job.log
    transfer_output_remaps = "back.bin = $(system).bin"
    requirements = OpSys == "$(system)"
    queue system in LINUX, WINDOWS
"""


class WineHost(Pool):
    """A Windows host, driven from Linux."""

    def __init__(self, folder):
        super().__init__(folder)
        self.environment["PYBATCHD_HOME"] = f"Z:{self.home.path}"
        self.configure(f"FULL_HOSTNAME = {folder.name}\nNETWORK_INTERFACE = 127.0.0.1", name="10-host")

    def type_in(self, command, *arguments):
        """Daemons would keep a pipe from Linux open, so the output goes through a file."""
        program = "Z:" + str(Path(os.environ["PYBATCHD_WINE_SCRIPTS"], command)).replace("/", "\\")
        words = ["wine", "cmd", "/c", program, *arguments, ">..\\printed", "2>&1"]
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        status = subprocess.call(words, cwd=self.work, env=self.environment, timeout=2 * PATIENCE_S, **quiet)
        printed = (self.folder / "printed").read_text("utf-8", "replace")
        assert status == 0, printed
        return printed


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    with Lab(folder) as lab:
        lab.start("")
        lab.worker, lab.desk = WineHost(folder / "worker"), WineHost(folder / "desk")
        lab.worker.configure(f"FILESYSTEM_DOMAIN = central\nPATH_MAP = Z:{folder} = {folder}")
        try:
            lab.worker.type_in("pymaster", "join", lab.invite())
            lab.desk.type_in("pymaster", "join", lab.invite("--role", "submit"))
            yield lab
        finally:
            for host in (lab.desk, lab.worker):
                host.type_in("pymaster", "stop", "--fast")


def write_job(host, folder):
    host.write("job.LINUX.bat", "#!/bin/sh\ncp in.bin back.bin\necho penguin\n")
    host.write("job.WINDOWS.bat", "@copy /b in.bin back.bin >nul\n@echo window\n")
    host.write("job.sub", EITHER_SYSTEM.format(folder=folder))
    (host.work / "sub").mkdir()
    (host.work / "sub" / "in.bin").write_bytes(DATA)


def check_results(host):
    wait_until(lambda: host.read("job.log").count("Job terminated.") == 2 or "held" in host.read("job.log"))
    assert "held" not in host.read("job.log"), host.read("job.log")
    assert (host.work / "sub" / "LINUX.out").read_bytes() == b"penguin\n"
    assert (host.work / "sub" / "WINDOWS.out").read_bytes() == b"window\r\n"
    assert (host.work / "LINUX.bin").read_bytes() == (host.work / "WINDOWS.bin").read_bytes() == DATA


def test_jobs_from_linux_run_on_both_systems(lab):
    write_job(lab.central, "sub/")
    lab.central.run("pysubmit", "job.sub")
    check_results(lab.central)
    assert (lab.central.work / "WINDOWS.bin").stat().st_mode & 0o777 == 0o644


def test_jobs_from_windows_run_on_both_systems(lab):
    write_job(lab.desk, "sub\\")
    lab.desk.type_in("pysubmit", "job.sub")
    check_results(lab.desk)


def test_a_job_without_transfer_finds_its_linux_folder_through_the_path_map(lab):
    lab.central.write("here.bat", "@cd")
    text = "executable = here.bat\nshould_transfer_files = NO\noutput = here.out"
    lab.central.submit(f'{text}\nrequirements = OpSys == "WINDOWS"\nqueue')
    printed = wait_until(lambda: lab.central.read("here.out").strip())
    assert printed == f"Z:{lab.central.work}".replace("/", "\\")


def test_a_returned_name_that_windows_cannot_store_holds_the_job(lab):
    lab.desk.write("touch.sh", '#!/bin/sh\nfor name; do echo "$name" > "$name"; done\n')
    text = 'executable = touch.sh\nrequirements = OpSys == "LINUX"\nlog = held.log\n'
    lab.desk.write("held.sub", f"{text}queue arguments from (\n12:30.txt\nname NAME\n)")
    lab.desk.type_in("pysubmit", "held.sub")
    wait_until(lambda: lab.desk.read("held.log").count("Job was held") == 2, "both holds")
    assert "Windows allows no ':' in a file name" in lab.desk.read("held.log")
    assert "name.conflict1" in lab.desk.read("held.log")
