import pytest

from support.config_home import load_text


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("UID_DOMIAN = lab", ["UID_DOMIAN", "Did you mean UID_DOMAIN?"]),
        ("SCHED.UID_DOMAIN = lab", ["Did you mean SCHEDD.UID_DOMAIN?"]),
        ("MAX_DEFALT_LOG = 5", ["Did you mean MAX_DEFAULT_LOG?"]),
        ("FavouriteColour = 1", ["FavouriteColour", "STARTD_ATTRS"]),
        ("schedd.allow_write = *", ["schedd.allow_write is not supported", "pymaster invite"]),
        ("UID_DOMAIN = lab # ours", ["part of the value of UID_DOMAIN"]),
        ("UID_DOMAIN = $(FULL_HOSTNAM)", ["$(FULL_HOSTNAM), which is not defined"]),
        ("LOCAL_DIR = /var", ["LOCAL_DIR", "PYBATCHD_HOME"]),
        ("DAEMON_LIST = MASTER, SHARED_PORT", ["SHARED_PORT", "will not start"]),
        ("DAEMON_LIST = MASTER, SCHED", ["Did you mean SCHEDD?"]),
        ("CONDOR_HOST = cm.example.org", ["CONDOR_HOST names cm.example.org"]),
        ("COLLECTOR_HOST = $(CONDOR_HOST):9618", ["COLLECTOR_HOST names 127.0.0.1:9618"]),
        ("use FEATURE : GPUsMonitor(-extra)", ["FEATURE : GPUsMonitor"]),
        ("use role : get_htcondor_submit", ["SECURITY : get_htcondor_idtokens"]),
        ("warning : see $(MINUTE)", ["see 60"]),
    ],
)
def test_a_line_that_does_nothing_gets_one_warning_with_its_place(tmp_path, line, words):
    [warning] = load_text(tmp_path, f"\n{line}").warnings

    assert str(warning).startswith(f"{tmp_path / 'config.d' / 'site.conf'}:2: ")
    assert [word for word in words if word not in str(warning)] == []


@pytest.mark.parametrize(
    "text",
    [
        "Lab = x\nUID_DOMAIN = $(Lab)",
        "Spare = x\nUID_DOMAIN = $(HOSTNAME:$(Spare))",
        "Big = true\nif $(Big)\nendif",
        "Names = a, b\nUID_DOMAIN = $CHOICE(0, Names)",
        "SCHEDD.Lab = x\nUID_DOMAIN = $(Lab)",
        "BATCH_USER = x\nUID_DOMAIN = $(BATCH_USER)",
        "STARTD.Count = 2\nSTARTD.UID_DOMAIN = lab$INT(Count)",
        "UID_DOMAIN = lab$(SUFFIX:)$(DOLLAR)",
        "MEMORY_LIMIT = (MemoryUsage > Memory)\nPREEMPT = $(MEMORY_LIMIT)",
        "GPU_LIMIT = 4",
        "CONDOR_HOST = $(FULL_HOSTNAME)",
        "use ROLE : Personal",
    ],
)
def test_a_macro_that_serves_a_purpose_gets_no_warning(tmp_path, text):
    assert load_text(tmp_path, text).warnings == []


def test_an_unsupported_setting_warns_even_if_another_value_uses_it(tmp_path):
    warnings = load_text(tmp_path, "ALLOW_WRITE = *\nALLOW_DAEMON = $(ALLOW_WRITE)").warnings
    assert [warning.problem.split()[0] for warning in warnings] == ["ALLOW_WRITE", "ALLOW_DAEMON"]


def test_a_misspelt_setting_in_the_environment_is_named(tmp_path):
    [warning] = load_text(tmp_path, "", _CONDOR_UID_DOMIAN="lab").warnings
    assert str(warning).startswith("<Environment>: UID_DOMIAN ")


def test_an_attribute_listed_for_advertising_is_in_use(tmp_path):
    assert load_text(tmp_path, "HasGpu = true\nSTARTD_ATTRS = $(STARTD_ATTRS) HasGpu").warnings == []


def test_the_suggestion_for_a_misspelt_numbered_setting_keeps_its_number(tmp_path):
    [warning] = load_text(tmp_path, "NUM_SLOT_TYPE_2 = 4").warnings
    assert warning.remedy == "Did you mean NUM_SLOTS_TYPE_2?"
