"""The config language, against answers recorded from HTCondor."""

import re

import pytest

from pybatchd.common.base.errors import UserError
from pybatchd.common.config import Config
from pybatchd.common.config.sources import ConfigSources
from support.conformance import fill_in, load_cases, write_files

REFUSED = "refused"


def look_up(case, folder):
    """The cases are about the language, so this leaves out the check of each setting's kind."""
    sources = ConfigSources(str(folder), case.get("env", {}), case.get("subsystem"), case.get("local_name"))
    sources.read_root_file(str(folder / "condor_config"))
    sources.read_environment()
    config = Config(sources)
    return {name: config.text(name) for name in case["names"]}


def outcome(case, folder):
    write_files(case, folder)
    try:
        return look_up(fill_in(case, folder), folder)
    except UserError as refusal:
        assert refusal.where is not None
        return REFUSED


def plainly_written(case):
    """The case without what only HTCondor minds: a BOM, and capitals in the options of `include`."""

    def mend(text):
        return re.sub(r"(?im)(?<=^include)[ a-z]+:", lambda found: found[0].lower(), text.lstrip("\ufeff"))

    return case | {"files": {name: mend(text) for name, text in case["files"].items()}}


@pytest.mark.parametrize("case", load_cases("config"), ids=lambda case: case["id"])
def test_a_config_file_gives_what_htcondor_gives(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expect = fill_in(case["expect"], tmp_path)
    if expect.get("error") is not True:
        expected = {name: (text or "").strip() or None for name, text in expect.items()}
    elif plainly_written(case) != case:
        expected = outcome(plainly_written(case), tmp_path)
    else:
        expected = REFUSED

    assert outcome(case, tmp_path) == expected
