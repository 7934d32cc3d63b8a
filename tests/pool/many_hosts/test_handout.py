"""What the central host's config can and cannot do to a host."""

import json

import pytest

from pybatchd.common.base.errors import UserError
from pybatchd.common.config import load_config
from pybatchd.common.config.load import HANDOUT_FILE


def load(home, handed_out, own=""):
    (home / HANDOUT_FILE).write_text(json.dumps({"site.conf": handed_out}), encoding="utf-8")
    (home / "config.d").mkdir(exist_ok=True)
    (home / "config.d" / "own.conf").write_text(own, encoding="utf-8")
    return load_config(home, "STARTD", environment={"SECRET": "s"})


def test_the_hosts_own_files_build_on_the_handout_and_override_it(tmp_path):
    handed_out = (
        "use POLICY : Desktop\nSTART = Owner != 1\nMEMORY = 1\nUID_DOMAIN = lab\nFILESYSTEM_DOMAIN = nfs"
    )
    config = load(tmp_path, handed_out, "START = $(START) && true\nMEMORY = 2")
    assert [config.text(name) for name in ("START", "MEMORY", "UID_DOMAIN", "FILESYSTEM_DOMAIN")] == [
        "Owner != 1 && true",
        "2",
        "lab",
        "nfs",
    ]


@pytest.mark.parametrize(
    ("handed_out", "own"),
    [
        ("include command : touch {ran}", ""),
        ("@include command into {ran} : true", ""),
        ("include : /etc/passwd", ""),
        ("LOCAL_CONFIG_FILE = touch {ran} |", ""),
        ("startd.local_config_dir = /tmp", ""),
        ("master.Daemon_Report_Hook = touch {ran}", ""),
        ("N = DAEMON_REPORT_HOOK\n$(N) = touch {ran}", ""),
        ("use FEATURE : StartdCronOneShot(probe, /bin/true)", ""),
        ("MAIL = {ran}", ""),
        ("PODMAN = {ran}", ""),
        ("FILETRANSFER_PLUGINS = {ran}", ""),
        ("TOOL_PATH = {ran}", "FILETRANSFER_PLUGINS = $(TOOL_PATH)"),
        ("DAEMON_LIST = SCHEDD", ""),
        ("NETWORK_INTERFACE = 127.0.0.2", ""),
        ("FULL_HOSTNAME = other", ""),
        ("LOCAL_DIR = /tmp", ""),
        ("Leak = $ENV(SECRET)", ""),
        ("TOOL_PATH = touch {ran}", "include command : $(TOOL_PATH:true)"),
        ("TOOL_PATH = touch {ran}", "Mine = $(TOOL_PATH)\nLOCAL_CONFIG_FILE = $(Mine) |"),
        ("TOOL_PATH = touch {ran}", "TOOL_PATH = $(TOOL_PATH)\nDAEMON_REPORT_HOOK = $(TOOL_PATH)"),
    ],
)
def test_a_handout_cannot_make_a_host_run_read_or_open_anything(tmp_path, handed_out, own):
    ran = tmp_path / "ran"
    with pytest.raises(UserError, match=r"conf:\d: .*(cannot be handed out|central host hands out)"):
        load(tmp_path, handed_out.format(ran=ran), own)
    assert not ran.exists()


@pytest.mark.parametrize("name", ["REST_AFTER_FAILURES", "RETRY_ELSEWHERE_WAIT", "MAX_PREFETCHED_JOBS"])
def test_the_limits_of_retries_rests_and_bundles_can_be_handed_out(tmp_path, name):
    assert load(tmp_path, f"{name} = 7").integer(name) == 7
