"""What a submit file of the parallel universe becomes, and what it is refused for."""

import pytest

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.nodes import format_differences, node_ads
from pybatchd.common.protocol.messages.queue import NewCluster
from pybatchd.common.submit.context import Context
from pybatchd.common.submit.submit_file import read_submit
from pybatchd.daemons.schedd.requests.submit_checks import check_nodes

START = "universe = parallel\nexecutable = /bin/true\n"


def submit(text, folder):
    file = read_submit(text, "job.sub", Context(str(folder), {}, "ann", 0.0))
    return file.clusters(iter(range(1, 9)).__next__), [each.problem for each in file.warnings]


def test_several_queue_lines_make_one_job_even_with_other_executables(tmp_path):
    text = f"{START}arguments = $(Process) $(Node)\nmachine_count = 1\nqueue\nexecutable = /bin/echo\n"
    (cluster,), warnings = submit(f"{text}machine_count = 2\nqueue 2", tmp_path)
    nodes = node_ads(cluster.ad)
    assert [each["Args"] for each in nodes] == ["0 0", "1 1", "1 2", "2 3", "2 4"]
    assert [each["Cmd"] for each in nodes] == ["/bin/true", *["/bin/echo"] * 4]
    assert (cluster.size, cluster.ad["MaxHosts"], warnings) == (1, 5, [])


def test_nodes_never_overwrite_each_others_standard_output(tmp_path):
    (cluster,), warnings = submit(f"{START}output = out\nmachine_count = 3\nqueue", tmp_path)
    assert [each["Out"] for each in node_ads(cluster.ad)] == ["out", "out.1", "out.2"]
    assert warnings == ["Several nodes have the output out, so node 1 writes out.1."]


def test_with_parallel_start_first_only_node_0_has_standard_output(tmp_path):
    text = f"{START}parallel_start = first\noutput = out\nmachine_count = 2\nqueue"
    (cluster,), warnings = submit(text, tmp_path)
    assert ([each["Out"] for each in node_ads(cluster.ad)], warnings) == (["out", "/dev/null"], [])


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (f"{START}queue", "needs machine_count"),
        (f"{START}machine_count = 0\nqueue", "at least one node"),
        (f"{START}machine_count = 1000000\nqueue", "may have 1,024"),
        (f"{START}machine_count = 2\nlog = log.$(Node)\nqueue", "log differs between the nodes"),
        (f"{START}machine_count = 2\ninput = in.$(Node)\nqueue", "in.1"),
        (f"{START}machine_count = 2\nparallel_start = last\nqueue", "parallel_start"),
        (f'{START}machine_count = 2\n+ParallelShutdownPolicy = "WAIT"\nqueue', "ParallelShutdownPolicy"),
        (
            f"{START}machine_count = 2\nparallel_start = first\ndocker_image = debian\nqueue",
            "container image",
        ),
        ("executable = /bin/true\nparallel_start = first\nqueue", "only in the parallel universe"),
    ],
)
def test_a_mistake_is_refused_with_its_line(tmp_path, text, problem):
    (tmp_path / "in.0").touch()
    with pytest.raises(UserError, match=problem) as refusal:
        submit(text, tmp_path)
    assert refusal.value.where.line


@pytest.mark.parametrize(
    ("nodes", "problem"),
    [
        (format_differences([{}, {"isspooled": False}]), "isspooled cannot differ"),
        (format_differences([{}]), "MaxHosts is not 1"),
        ('[{}, {"Out": null}]', "needs NodeAttributes"),
        ("[" * 100_000, "needs NodeAttributes"),
    ],
    ids=["spool", "count", "value", "depth"],
)
def test_the_schedd_refuses_nodes_that_no_submit_file_would_make(nodes, problem):
    ad = ClassAd({"JobUniverse": 11, "MaxHosts": 2, "NodeAttributes": nodes})
    with pytest.raises(UserError, match=problem):
        check_nodes(NewCluster(1, ad, [ClassAd()]))
