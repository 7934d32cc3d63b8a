"""A configuration with a certain mistake, such as a misspelt setting, is not put in force."""

import pytest

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.control.config_validation import take_snapshot
from pybatchd.common.pool.home import Home
from support.config_home import load_text, write_config


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("SUBMIT_REQUIREMENT_NAMES = Smal\nSUBMIT_REQUIREMENT_Small = true", "Did you mean SMALL"),
        ("SCHEDD.SYSTEM_PERIODIC_HOLD_NAMES = long", "SYSTEM_PERIODIC_HOLD_long is not defined"),
        ("GROUP_NAMES = physcs\nGROUP_QUOTA_physics = 4\nGROUP_ACCEPT_SURPLUS = yes", "Did you mean PHYSICS"),
        ("GROUP_NAMES = physics", "GROUP_QUOTA_physics is not defined"),
        ("STARTD_CRON_JOBLIST = temp", "STARTD_CRON_temp_EXECUTABLE is not defined"),
        ("STARTD_CRON_T_EXECUTABLE = /bin/true\nSTARTD_CRON_JOBLIST = t", "PERIOD is not a length of time"),
        ("STARTD_ATTRS = HasMatlb\nHasMatlab = true", "Did you mean HASMATLAB"),
        ("CONTAINER_RUNTIMES = dokcer", "not a container runtime"),
        ("DAEMON_LIST = MASTER SCHED", "Did you mean SCHEDD"),
        ("NUM_CPU = 4", "Did you mean NUM_CPUS"),
        ("DAGMAN_MAX_JOB_IDLE = 4", "Did you mean DAGMAN_MAX_JOBS_IDLE"),
        ("UID_DOMAIN = lab # ours", "part of the value"),
        ("START = $(MyPolicy)", "not defined and so is empty"),
        ("SLOT_TYPE_1 = cpus=1", "NUM_SLOTS_TYPE_1 is not set"),
        ("SLOT_TYPE_1 = cpus=1, cuda=1\nNUM_SLOTS_TYPE_1 = 1", 'unknown resource, "cuda"'),
        ("SLOT_TYPE_1 = memory=1,5%\nNUM_SLOTS_TYPE_1 = 1", "one number or two"),
        ("MACHINE_RESOURCE_Licences = 1,000", "one number or a list"),
        ("MEMORY = 1,5", "not a number"),
        ("REST_TIME = 30:00", "not a length of time"),
    ],
)
def test_a_mistake_refuses_the_configuration_with_its_place(tmp_path, text, said):
    write_config(tmp_path, text)
    with pytest.raises(UserError, match=rf"site\.conf:1: (?s:.*){said}"):
        take_snapshot(Home(tmp_path), {})


@pytest.mark.parametrize(
    "text",
    [
        "SUBMIT_REQUIREMENT_NAMES = Off\nSUBMIT_REQUIREMENT_Off =",
        "SUBMIT_REQUIREMENT_NAMES = Small\nSCHEDD.SUBMIT_REQUIREMENT_Small = true",
        "GROUP_NAMES = lab, lab.a\nGROUP_QUOTA_lab.a = 2",
        "GROUP_NAMES = a, b\nGROUP_QUOTA_a = 2\nGROUP_ACCEPT_SURPLUS = true",
        "STARTD_ATTRS = $(SITE_ATTRS) Room\nSLOT1_Room = 4",
        "DAEMON_LIST = MASTER SHARED_PORT STARTER",
        "START2 = true\nDAGMAN_MAX_JOB_HOLDS = 5",
    ],
)
def test_a_line_that_may_be_intended_does_not_refuse_the_configuration(tmp_path, text):
    assert load_text(tmp_path, text).mistakes == []


def test_a_rule_that_no_list_names_draws_a_warning(tmp_path):
    [warning] = load_text(tmp_path, "SUBMIT_REQUIREMENT_Small = true").warnings
    assert "SUBMIT_REQUIREMENT_NAMES does not name it" in warning.problem


def test_a_length_of_time_may_have_units_wherever_it_is_set(tmp_path):
    text = "Half = 00:30:00\nREST_TIME = $(Half)\nMachineMaxVacateTime = 1.5m\n"
    text += "use POLICY : Limit_Job_Runtimes(2h)"
    config = load_text(tmp_path, text, _CONDOR_CERTIFICATE_LIFETIME="7d")

    assert [config.integer(name) for name in ("REST_TIME", "CERTIFICATE_LIFETIME")] == [1800, 604800]
    assert config.expression("MachineMaxVacateTime") == 90
    assert config.integer("MaxJobRetirementTime") == 7320


def hand_out(home, text):
    (home / "handout.d").mkdir()
    (home / "handout.d" / "site.conf").write_text(text, encoding="utf-8")
    return take_snapshot(Home(home), {})[0]


@pytest.mark.parametrize(
    "text",
    [
        "START = (1 +",
        "if true",
        "MAIL = /bin/mail",
        "SUBMIT_REQUIREMENT_NAMES = x",
        "SLOT_TYPE_1 = ?\nNUM_SLOTS_TYPE_1 = 1",
    ],
)
def test_a_broken_handout_refuses_the_central_hosts_configuration(tmp_path, text):
    with pytest.raises(UserError, match=r"handout\.d/site\.conf:1: "):
        hand_out(tmp_path, text)


def test_a_handout_may_need_more_than_the_central_host_has(tmp_path):
    text = "SLOT_TYPE_1 = cpus=64, memory=200G, gpus=2, fpgas=1\nNUM_SLOTS_TYPE_1 = 4"
    assert hand_out(tmp_path, text).handout == {"site.conf": text}
