"""The `vm` task: tests/vm on a real kernel with systemd, logind and cgroup v2, under qemu's emulation.

The guest has no network but loopback and shares no folder with the host. All that it writes is discarded.
"""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

_TIME_LIMIT_S = 3600
_KERNEL_OPTIONS = """
    root=/dev/vda rw console=ttyS0 quiet panic=-1 fsck.mode=skip mitigations=off
    systemd.unit=tests.service systemd.mask=timers.target systemd.mask=systemd-udev-trigger.service
""".split()
# The guest's second serial port carries the output of pytest, and the third its exit status.
_SCRIPT = """\
export HOME=/root LANG=C.UTF-8 PATH=/opt/pybatchd/bin:$PATH PYBATCHD_TEST_VM=1 PYBATCHD_TEST_PATIENCE_S=300
cd /opt/checkout
stty -F /dev/ttyS1 -opost
export PYTEST_ADDOPTS='-p no:cacheprovider -o testpaths=tests/vm --timeout=1200'
python -u -m pytest {arguments} 2>&1 | cat >/dev/ttyS1
echo "${{PIPESTATUS[0]}}" >/dev/ttyS2
"""


def run_vm(arguments: list[str]) -> int:
    """Run tests/vm. The arguments go to pytest in the guest."""
    if sys.platform != "linux" or os.geteuid():
        sys.exit("This task needs root on Debian or Ubuntu.")
    from vm_image import Image

    os.umask(0o022)
    image = Image()
    with tempfile.TemporaryDirectory() as name:
        software, console, status = (Path(name, file) for file in ("software", "console", "status"))
        image.write_software_disk(software, _SCRIPT.format(arguments=shlex.join(arguments)))
        # setpriv ends qemu if this process is killed.
        command = [
            "setpriv",
            "--pdeathsig=KILL",
            "qemu-system-x86_64",
            "-accel",
            "tcg",
            "-smp",
            "2",
            "-m",
            "3G",
        ]
        command += ["-nodefaults", "-nic", "none", "-display", "none", "-no-reboot", "-device", "virtio-rng"]
        command += ["-kernel", str(image.kernel), "-initrd", str(image.initrd)]
        command += ["-append", " ".join(_KERNEL_OPTIONS)]
        for disk in (image.disk, software):
            command += ["-drive", f"file={disk},format=raw,if=virtio,snapshot=on,cache=unsafe"]
        command += ["-serial", f"file:{console}", "-serial", "stdio", "-serial", f"file:{status}"]
        try:
            subprocess.run(command, stdin=subprocess.DEVNULL, timeout=_TIME_LIMIT_S, check=True)
        except subprocess.SubprocessError as error:
            sys.exit(f"qemu did not finish: {error}")
        if (answer := status.read_bytes().strip()).isdigit():
            return int(answer)
        print(*console.read_text("utf-8", "replace").splitlines()[-40:], sep="\n", file=sys.stderr)
        sys.exit("The guest stopped before pytest ended. The end of its console is above.")
