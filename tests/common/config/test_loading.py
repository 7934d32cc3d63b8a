import subprocess
import sys

import psutil
import pytest

from pybatchd.common.base.errors import Location, UserError
from pybatchd.common.classad import ClassAd, evaluate
from pybatchd.common.config import load_config
from pybatchd.common.pool.control.config_validation import report_hook
from support.config_home import load_text, write_config


def test_a_pool_needs_no_config_and_no_folder(tmp_path):
    config = load_config(tmp_path / "absent", environment={})

    assert config.words("DAEMON_LIST") == ["MASTER", "COLLECTOR", "NEGOTIATOR", "SCHEDD", "STARTD"]
    assert config.text("LOCAL_DIR") == str(tmp_path / "absent")
    assert config.text("UID_DOMAIN") == config.text("FULL_HOSTNAME") is not None
    assert config.warnings == []


def test_the_detected_hardware_is_this_machines(tmp_path):
    config = load_config(tmp_path, environment={})
    assert config.integer("DETECTED_CPUS") == len(psutil.Process().cpu_affinity())
    assert 0 < config.integer("DETECTED_PHYSICAL_CPUS") <= psutil.cpu_count(logical=False)
    assert 0 < config.integer("DETECTED_MEMORY") <= psutil.virtual_memory().total / 2**20


def test_files_apply_in_name_order_and_the_environment_comes_last(tmp_path):
    write_config(tmp_path, "UID_DOMAIN = $(UID_DOMAIN).b", "20.conf")
    write_config(tmp_path, "UID_DOMAIN = a", "10.conf")
    environment = {"_PYBATCHD_UID_DOMAIN": "$(UID_DOMAIN).d", "_condor_uid_domain": "$(UID_DOMAIN).c"}

    assert load_config(tmp_path, environment=environment).text("uid_domain") == "a.b.c.d"


def test_the_variables_of_a_running_job_are_not_settings(tmp_path):
    config = load_config(tmp_path, environment={"_CONDOR_SCRATCH_DIR": "/x", "_CONDOR_SLOT": "slot1"})
    assert config.warnings == []
    assert config.text("SCRATCH_DIR") is None


def test_a_file_that_is_skipped_for_its_name_is_named_but_a_backup_is_not(tmp_path):
    for name in ("50-site", "site.conf~", ".site.conf.swp", "#site.conf#"):
        write_config(tmp_path, "UID_DOMAIN = skipped", name)
    config = load_config(tmp_path, environment={})

    assert config.is_default("UID_DOMAIN")
    assert [notice.where for notice in config.warnings] == [Location(str(tmp_path / "config.d" / "50-site"))]


def test_naming_config_d_as_the_local_folder_reads_its_other_files_and_none_twice(tmp_path):
    write_config(tmp_path, "UID_DOMAIN = $(UID_DOMAIN) other", "50-site")
    write_config(tmp_path, "UID_DOMAIN = first", "00.conf")
    config = load_text(tmp_path, "LOCAL_CONFIG_DIR = $(LOCAL_DIR)/config.d\nUID_DOMAIN = $(UID_DOMAIN) site")

    assert config.text("UID_DOMAIN") == "first site other"
    assert config.warnings == []


def test_a_relative_include_works_but_warns_that_daemons_run_elsewhere(tmp_path, monkeypatch):
    (tmp_path / "more").write_text("UID_DOMAIN = more", encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    config = load_text(tmp_path, "include : more")

    assert config.text("UID_DOMAIN") == "more"
    assert "$(CONFIG_ROOT)" in config.warnings[0].remedy


def test_a_file_saved_by_a_windows_editor_acts_like_a_clean_one(tmp_path):
    path = write_config(tmp_path, "")
    path.write_bytes("USE\trole\t:\tSUBMIT\r\nuid_domain\t=\tlab \\\r\n\tone\t\r\n".encode("utf-16"))
    config = load_config(tmp_path, environment={})

    assert (config.text("DAEMON_LIST"), config.text("UID_DOMAIN")) == ("MASTER SCHEDD", "lab one")
    assert config.warnings == []


def test_a_daemon_prefers_its_own_settings(tmp_path):
    text = "UID_DOMAIN = all\nSCHEDD.UID_DOMAIN = $(UID_DOMAIN).queue"
    assert load_text(tmp_path, text, "schedd").text("UID_DOMAIN") == "all.queue"
    assert load_text(tmp_path, text, "startd").text("UID_DOMAIN") == "all"


@pytest.mark.parametrize(
    ("text", "daemons"),
    [
        ("use ROLE : Personal", "MASTER COLLECTOR NEGOTIATOR STARTD SCHEDD"),
        ("use ROLE : Execute", "MASTER STARTD"),
        ("use role:centralmanager, submit", "MASTER COLLECTOR NEGOTIATOR SCHEDD"),
        ("DAEMON_LIST = MASTER COLLECTOR\nuse ROLE : Submit", "MASTER COLLECTOR SCHEDD"),
        (
            "use role:get_htcondor_central_manager\nuse role:get_htcondor_execute",
            "MASTER COLLECTOR NEGOTIATOR STARTD",
        ),
        ("use role:get_htcondor_submit", "MASTER SCHEDD"),
    ],
)
def test_roles_choose_the_daemons_as_in_htcondor(tmp_path, text, daemons):
    assert load_text(tmp_path, text).text("DAEMON_LIST") == daemons


def test_the_slot_features_define_slot_types(tmp_path):
    config = load_text(
        tmp_path, "NUM_CPUS = 6\nuse FEATURE : StaticSlots, PartitionableSlot(2, cpus=2, mem=25%)"
    )

    assert (config.integer("NUM_SLOTS_TYPE_1"), config.boolean("SLOT_TYPE_1_PARTITIONABLE")) == (6, False)
    assert (config.text("SLOT_TYPE_2"), config.boolean("SLOT_TYPE_2_PARTITIONABLE")) == (
        "cpus=2, mem=25%",
        True,
    )
    assert config.location("SLOT_TYPE_2").line == 2


def test_the_probe_features_list_their_probes(tmp_path):
    text = "use FEATURE : StartdCronOneShot(a, /bin/a), StartdCronPeriodic(b, 5m, /bin/b, -x 1)"
    config = load_text(tmp_path, text)

    assert config.words("STARTD_CRON_JOBLIST") == ["a", "b"]
    assert [config.text(f"STARTD_CRON_{name}") for name in ("A_MODE", "B_PERIOD", "B_ARGS")] == [
        "OneShot",
        "5m",
        "-x 1",
    ]


def test_values_are_read_as_their_kinds(tmp_path):
    config = load_text(
        tmp_path, "A = 2 * $(HOUR) / 7.0\nB = Yes\nC = $(A) > 5\nD = a, b\tc\nE = Cpus * $(MINUTE)"
    )

    assert (config.integer("A"), config.number("A")) == (1028, pytest.approx(7200 / 7))
    assert (config.boolean("B"), config.boolean("C"), config.words("D")) == (True, True, ["a", "b", "c"])
    assert evaluate(config.expression("E"), ClassAd({"Cpus": 2})) == 120
    assert (config.integer("UNSET", 7), config.expression("UNSET"), config.words("UNSET")) == (7, None, [])


def test_an_emptied_setting_takes_its_shipped_default(tmp_path):
    assert load_text(tmp_path, "REQUIRE_LOCAL_CONFIG_FILE =").boolean("REQUIRE_LOCAL_CONFIG_FILE") is True


def test_a_random_value_is_drawn_once_for_each_load(tmp_path):
    config = load_text(tmp_path, "A = $RANDOM_INTEGER(0, 1000000000)")
    assert len({config.integer("A") for _ in range(5)}) == 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("MAX_NUM_DEFAULT_LOG = many", "is not a number"),
        ("MAX_NUM_DEFAULT_LOG = 2.5", "is not a whole number"),
        ("MAX_NUM_DEFAULT_LOG = 0", "Write 1 or more"),
        ("MAX_NUM_DEFAULT_LOG = 1e999", "is out of range"),
        ("MAX_NUM_DEFAULT_LOG = 4 # four", "A comment needs a line of its own"),
        ("STARTD.MAX_NUM_DEFAULT_LOG = 101", "Write 100 or less"),
        ("REQUIRE_LOCAL_CONFIG_FILE = maybe", "neither true nor false"),
        ("LOOP = $(GOOD$(LOOP2))\nLOOP2 = $(LOOP)", "in a loop"),
        ("START = KeyboardIdle > $(Typo)", "is not a ClassAd expression"),
        ("HighLoad = ((", "CPUBUSY = .* is not a ClassAd expression"),
        ("use FEATURE : StartdCronPeriodic(a, /bin/a)", "needs a name, a period and a program"),
        ("use ROLE : Exectue", "Did you mean execute"),
        ("use ROLL : Execute", "ROLE, FEATURE, POLICY, SECURITY"),
        ("LOCAL_CONFIG_FILE = $(LOCAL_DIR)/absent", "No such file"),
    ],
)
def test_one_bad_line_refuses_the_whole_config_for_every_daemon(tmp_path, line, cause):
    with pytest.raises(UserError, match=cause) as refusal:
        load_text(tmp_path, f"GOOD = 1\n{line}", "schedd")
    assert refusal.value.where == Location(str(tmp_path / "config.d" / "site.conf"), 2)


def test_many_values_that_are_each_within_the_limit_are_refused_together(tmp_path):
    with pytest.raises(UserError, match="in all"):
        load_text(tmp_path, f"BIG = {'x' * 2**20}\n" + "".join(f"A{n} = $(BIG)\n" for n in range(100)))


def test_loading_imports_nothing_heavy(tmp_path):
    write_config(tmp_path, "MAX_NUM_DEFAULT_LOG = 3")
    code = (
        "import sys; from pybatchd.common.config import load_config;"
        f"load_config({str(tmp_path)!r}, environment={{}});"
        "print(*{'attr', 'trio', 'psutil', 'regex', 'subprocess', 'socket'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], encoding="utf-8").strip() == ""


def test_a_report_hook_keeps_the_backslashes_of_a_windows_path(tmp_path):
    config = load_text(tmp_path, r'DAEMON_REPORT_HOOK = C:\tools\tell.bat "\\nas\two words"')
    assert report_hook(config) == [r"C:\tools\tell.bat", r"\\nas\two words"]
