"""The config language, against answers recorded from HTCondor."""

import pytest

from pybatchd.common.config import Config
from pybatchd.common.config.sources import Sources
from pybatchd.common.errors import UserError
from support.conformance import fill_in, load_cases, write_files


def look_up(case, folder):
    """The cases are about the language, so this leaves out the check of each setting's kind."""
    sources = Sources(str(folder), case.get("env", {}), case.get("subsystem"), case.get("local_name"))
    sources.read_root_file(str(folder / "condor_config"))
    sources.read_environment()
    config = Config(sources)
    return {name: config.text(name) for name in case["names"]}


@pytest.mark.parametrize("recorded", load_cases("config"), ids=lambda case: case["id"])
def test_a_config_file_gives_what_htcondor_gives(recorded, tmp_path, monkeypatch):
    write_files(recorded, tmp_path)
    monkeypatch.chdir(tmp_path)
    case = fill_in(recorded, tmp_path)

    if case["expect"].get("error") is True:
        with pytest.raises(UserError) as refusal:
            look_up(case, tmp_path)
        assert refusal.value.where is not None
    else:
        expected = {name: (text or "").strip() or None for name, text in case["expect"].items()}
        assert look_up(case, tmp_path) == expected
