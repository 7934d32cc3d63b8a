import codecs

import pytest

from pybatchd.common.base.errors import Location, UserError
from pybatchd.common.textfile import decode, read_text

TEXT = "name = größe 大\nnext = 2\n"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_every_usual_way_to_save_a_file_gives_the_same_text(encoding, line_end):
    assert decode(TEXT.replace("\n", line_end).encode(encoding)) == TEXT


def test_files_joined_with_cat_lose_each_of_their_byte_order_marks():
    assert decode(codecs.BOM_UTF8 + b"a = 1\n" + codecs.BOM_UTF8 + b"b = 2\n") == "a = 1\nb = 2\n"


def test_a_file_name_that_is_not_utf8_keeps_its_bytes():
    assert decode(b"input = caf\xe9").encode("utf-8", "surrogateescape") == b"input = caf\xe9"


def test_a_missing_file_is_reported_at_the_line_that_names_it(tmp_path):
    with pytest.raises(UserError, match=r'^job.sub:3: Cannot read the item file ".*absent"'):
        read_text(tmp_path / "absent", "item file", where=Location("job.sub", 3))


def test_a_file_may_reach_the_limit_but_not_pass_it(tmp_path):
    path = tmp_path / "big"
    path.write_bytes(b"x" * 100)
    assert read_text(path, limit=100) == "x" * 100
    with pytest.raises(UserError, match="larger than the limit"):
        read_text(path, limit=99)


def test_a_program_given_by_mistake_is_refused_as_not_text(tmp_path):
    path = tmp_path / "program"
    path.write_bytes(b"\x7fELF\x02\x01\x01" + bytes(200) + b"\x01")
    with pytest.raises(UserError, match="is not text"):
        read_text(path)
