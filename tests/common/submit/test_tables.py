"""Queue items from the files that spreadsheets save."""

import pytest

from pybatchd.common.base.errors import UserError

LINES = '+Name = "$(name)"\n+Rate = "$(rate)"\n'
ROWS = [("Smith, Ann", "0.5"), ("Bo Li", "")]


def rows(desk, statement, **changes):
    return [(job["Name"], job["Rate"]) for job in desk.jobs(f"{LINES}queue {statement}", **changes)]


@pytest.mark.parametrize(
    "table",
    [
        'name,rate\n"Smith, Ann",0.5\nBo Li,\n',
        '"Name","Rate"\r\n"Smith, Ann","0.5"\r\n"Bo Li",""',
        "name;rate\nSmith, Ann;0.5\nBo Li;\n",
        "name\trate\nSmith, Ann\t0.5\nBo Li\t\n",
        "\ufeffsep=;\nname;rate\nSmith, Ann;0.5\nBo Li\n",
        '\n,\nname, rate\n,,\n "Smith, Ann", 0.5\n\nBo Li,\n,\n',
        'Runs of May,\n,\nname,rate\n"Smith, Ann",0.5\nBo Li,\n',
        "Runs, as planned, for May\nExported;1 May\nname;rate\nSmith, Ann;0.5\nBo Li;\n",
        ',name,Notes (free text),rate,,\n0,"Smith, Ann","two\nlines",0.5,,\n1,Bo Li,,,,\n',
        'name,rate\n"Smith, Ann",0.5\nname,rate\nBo Li,\n',
    ],
)
def test_a_table_gives_the_same_jobs_however_it_was_saved(desk, table):
    desk.write("runs.csv", table)
    assert (rows(desk, "from table runs.csv"), desk.warnings) == (ROWS, [])
    assert rows(desk, "from table runs.csv", template_after=1) == ROWS


def test_a_column_goes_by_its_heading_or_by_that_with_underscores(desk):
    desk.write("runs.csv", "Plan\nSample ID,Größe (cm),Request Memory\ns1,12,2G\n")
    job = desk.job("arguments = $(Sample ID) $(sample_id) $(Größe (cm)) $(ls -l)\nqueue from table runs.csv")
    assert (job["Args"], job["RequestMemory"]) == ("s1 s1 12 $(ls -l)", 2048)


def test_a_table_of_one_column_may_have_a_title_and_spaces(desk):
    desk.write("runs.csv", 'People\n\nname\nBo Li\n"Smith, Ann"\na;b\n')
    jobs = desk.jobs('+Name = "$(name)"\nqueue from table runs.csv')
    assert [job["Name"] for job in jobs] == ["Bo Li", "Smith, Ann", "a;b"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("name,rate\nBo,1\nSmith, Ann,0.5\n", r"runs.csv:3: This row has 3 cells"),
        ('name,rate\nBo,1\n"Ann,2\nCy,3\n', r"runs.csv:3: .* never closed"),
        ("name,rate,Rate\nBo,1,2\n", r'runs.csv:1: The headings "rate" and "Rate"'),
        ("1,2\n3,4\n", r"runs.csv:1: The table starts with numbers"),
        ("name,speed\nBo,1\n", r"job.sub:2: \$\(rate\) is not set.*\n.*speed"),
        ("name,rate\nBo,1\nCy,2.5\nTotal,3.5\n", r"runs.csv:4: This row has the totals"),
        (",,\n", "runs.csv: The table is empty"),
    ],
)
def test_a_table_that_cannot_be_read_for_certain_is_refused_at_its_line(desk, table, message):
    desk.write("runs.csv", table)
    with pytest.raises(UserError, match=message):
        rows(desk, "from table runs.csv")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("runs.csv", '"Smith, Ann",0.5\nBo Li,\n'),
        ("runs.CSV", '\ufeffName,Rate\r\n"Smith, Ann",0.5\r\n,\r\nBo Li,\r\n'),
        ("runs.csv", "name;rate\nSmith, Ann;0.5\n;\nBo Li;\n"),
        ("runs.tsv", "name\trate\nSmith, Ann\t0.5\n\t\nBo Li\t\n"),
    ],
)
def test_rows_of_a_csv_or_tsv_file_with_one_cell_for_each_name_are_cells(desk, name, text):
    desk.write(name, text)
    assert rows(desk, f"name, rate from {name}") == ROWS
    assert rows(desk, f"name, rate from [1:] {name}") == ROWS[1:]


def test_other_rows_and_other_files_are_split_as_in_htcondor(desk):
    text = "a b\nc,d,e\nf \\\n g\nBo Li,1\n"
    desk.write("runs.csv", text)
    desk.write("runs.txt", text)
    usual = [("a", "b"), ("c", "d,e"), ("f", "g")]
    assert rows(desk, "name, rate from runs.csv") == [*usual, ("Bo Li", "1")]
    assert rows(desk, "name, rate from runs.txt") == [*usual, ("Bo", "Li,1")]


@pytest.mark.parametrize(
    "text", ["rate,name\nBo,1\n", "Title\nname,rate\nBo,1\n", "name,rate,note\nBo,1,x\n"]
)
def test_a_header_that_would_become_a_job_is_refused(desk, text):
    desk.write("runs.csv", text)
    with pytest.raises(UserError, match=r"runs\.csv:\d: This looks like a header"):
        rows(desk, "name, rate from runs.csv")


@pytest.mark.parametrize("statement", ["from table runs.csv", "name, rate from runs.csv"])
@pytest.mark.parametrize(
    ("table", "message"),
    [
        (",mg/l\nBo,1\nCy,2\n", ":2: This row has units"),
        ("-,[1/s]\nBo,1\nCy,2\n", ":2: This row has units"),
        ("---,---\nBo,1\n", ":2: This row is Markdown"),
        ("Bo,1\nCy,2\n```\n", ":4: This row is Markdown"),
        ("Bo,1\n\n* measured twice\nCy,2\n", ":4: This row is a note"),
        ("Bo,1\nSource: the lab,\n", ":3: This row is a note"),
        ("Bo,1\nCy,2\nAll rates are per day\n", ":4: This row is a note"),
        ("Bo,1\nCy,2\nTotal,3\n", ":4: This row has the totals"),
    ],
)
def test_a_row_that_is_not_data_is_refused_at_its_line(desk, statement, table, message):
    desk.write("runs.csv", f"name,rate\n{table}")
    with pytest.raises(UserError, match=f"runs.csv{message}"):
        rows(desk, statement)


@pytest.mark.parametrize("statement", ["from table runs.csv", "name, rate from runs.csv"])
@pytest.mark.parametrize("row", ["baseline,off", ",auto", "-,-1", "*.dat,", "#1 run,3", "Ann,"])
def test_an_unusual_first_or_last_row_is_still_a_job(desk, statement, row):
    desk.write("runs.csv", f"name,rate\n{row}\nBo,1\nCy,2\n")
    assert rows(desk, statement)[0] == tuple(row.split(","))
    desk.write("runs.csv", f"name,rate\nBo,1\nCy,2\n{row}\n")
    assert rows(desk, statement)[-1] == tuple(row.split(","))
