import os
import shutil
import subprocess

import pytest


@pytest.fixture(scope="session")
def image_folder(tmp_path_factory):
    """The root of an image that has BusyBox, and a file by which a job knows that it is inside."""
    if not (busybox := shutil.which("busybox")):
        pytest.skip("the image needs a static BusyBox")
    root = tmp_path_factory.mktemp("image")
    for folder in ("bin", "etc", "tmp", "proc", "sys", "dev", "var/tmp"):
        (root / folder).mkdir(parents=True)
    shutil.copy(busybox, root / "bin")
    for name in set(subprocess.check_output([busybox, "--list"], encoding="utf-8").split()) - {"busybox"}:
        os.symlink("busybox", root / "bin" / name)
    for name, text in {"passwd": "root:x:0:0::/:/bin/sh", "group": "root:x:0:", "image": "tiny"}.items():
        (root / "etc" / name).write_text(f"{text}\n", encoding="utf-8")
    root.chmod(0o755)
    return root
