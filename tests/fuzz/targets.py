"""One function for each parser. It takes any bytes, works in the current folder, and raises only on a bug."""

import contextlib
import functools
import importlib
import itertools
import json
import os
import pkgutil
from pathlib import Path

from pybatchd.common import classad, textfile
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, Expr, ParseError, formats
from pybatchd.common.classad.parser import parse_tree
from pybatchd.common.classad.printer import print_tree
from pybatchd.common.config import load_config, slots, sources
from pybatchd.common.dag import Frontier, check_dag, graph, rescue
from pybatchd.common.dag.settings import DagSettings
from pybatchd.common.job.arguments import job_arguments
from pybatchd.common.job.environment import job_environment
from pybatchd.common.job.match_macros import expand_match_macros
from pybatchd.common.protocol import frames, messages, schema
from pybatchd.common.protocol.records import to_ad
from pybatchd.common.submit import Context, read_submit
from pybatchd.daemons.schedd.model.job_factory import JobFactory
from pybatchd.jobs import dag_preflight
from pybatchd.terminal.fields import show_value
from pybatchd.userlog.outcomes import Outcomes
from pybatchd.userlog.records import RecordSplitter

NOW = 1_700_000_000
FILE_SEPARATOR = b"\n----\n"
OTHER_FILES = ("a", "b", "c")
ENVIRONMENT = {"HOME": "/home/user", "PATH": "/bin", "ODD": "a 'b' \"c\" $(d)\n"}
JOB = ClassAd({"A": 1, "B": 2.5, "S": "a,b c", "L": Expr('{1, "x", [A = 2]}'), "Loop": Expr("Loop + 1")})
SLOT = ClassAd({"Memory": 1024, "Name": "slot1@host", "Start": Expr("TARGET.A > 0")})

for _module in pkgutil.iter_modules(messages.__path__):
    importlib.import_module(f"{messages.__name__}.{_module.name}")


def prepare():
    """Look at the host now, since a confined parser cannot."""
    detected = sources._detected(os.getcwd(), ["TOOL"])
    sources._detected = lambda home, scopes: detected
    Path("run.sh").write_bytes(b"#!/bin/sh\n")
    Path("run.sh").chmod(0o755)


@contextlib.contextmanager
def clear_errors():
    try:
        yield
    except UserError as error:
        assert error.problem.strip(), "an error that says nothing"


def write_files(data, main):
    """A line of `----` starts the next file: `main`, then `a`, `b` and `c`, which it may name."""
    parts = data.split(FILE_SEPARATOR, len(OTHER_FILES))
    for name, part in itertools.zip_longest((main, *OTHER_FILES), parts, fillvalue=b""):
        Path(name).write_bytes(part)


def submit_context():
    return Context(os.getcwd(), ENVIRONMENT, "user", NOW, arch="X86_64", opsys="LINUX", max_jobs=200)


def expression(data):
    text = textfile.decode(data)
    with clear_errors():
        for ad in formats.parse_long(text, "ads"):
            show(ad)
    with contextlib.suppress(ParseError):
        classad.parse(classad.parse_line_form(text).text)
    try:
        printed = print_tree(parse_tree(text))
    except ParseError as error:
        assert error.problem and 0 <= error.offset <= len(text), error
        assert classad.evaluate(Expr(text)) is classad.ERROR
        return
    assert print_tree(parse_tree(printed)) == printed, "printing changes the expression"
    value = classad.evaluate(Expr(text), JOB, SLOT, NOW)
    classad.unparse(value)
    show_value(value)
    classad.decide(Expr(text), JOB, SLOT, NOW)
    ad = ClassAd({"X": classad.attribute_from(Expr(text))}, JOB)
    classad.referenced_closure(ad, ["X"])
    show(ad)


def show(ad):
    assert formats.format_long(ad).count("\n") == len(ad.flat()), "an attribute is not one line"
    json.dumps(formats.to_json(ad), allow_nan=False)


def submit(data):
    write_files(data, "job.sub")
    clusters = []
    with clear_errors():
        submit_file = read_submit(textfile.read_text("job.sub"), "job.sub", submit_context())
        clusters = submit_file.clusters(itertools.count(1).__next__)
        compare_with_templates(submit_file, clusters, is_random=b"random" in data.lower())
    for job in itertools.islice((job for cluster in clusters for job in cluster.jobs()), 3):
        assert to_ad(frames.unpack(frames.pack(job))).flat().keys() == job.flat().keys()
        for attribute in job.flat().values():
            if isinstance(attribute, Expr) and "$$(" not in attribute.text:
                classad.parse(attribute.text)
        for use in (job_arguments, job_environment, functools.partial(expand_match_macros, slot_ad=SLOT)):
            with clear_errors():
                use(job)


def compare_with_templates(submit_file, expanded, is_random):
    templated = submit_file.clusters(itertools.count(1).__next__, template_after=2)
    for short, whole in zip(templated, expanded, strict=True):
        for made, job in zip(short.jobs() if short.templates else (), whole.jobs(), strict=False):
            assert is_random or wire_form(made) == wire_form(job), "a template gives another job"


def wire_form(job):
    """Return the job's attributes as bytes, in which NaN compares equal to itself."""
    return {name.lower(): frames.pack(value) for name, value in job.flat().items()}


def config(data):
    write_files(data, "site.conf")
    with clear_errors():
        loaded = load_config(os.getcwd(), root_file="site.conf", environment=ENVIRONMENT)
        for name in loaded.names():
            if not loaded.is_default(name):
                loaded.text(name)
        slots.check_slot_config(loaded)


def dag(data):
    write_files(data, "flow.dag")
    report = check_dag("flow.dag", os.getcwd())
    assert all(fault.problem and fault.where for fault in report.faults()), "a fault without a place"
    if report.faults():
        return
    assert sum(map(len, graph.levels(report.dag))) <= len(report.dag.nodes)
    Frontier(report.dag)
    with clear_errors():
        dag_preflight.check_nodes(report.dag, DagSettings(), submit_context())
    with clear_errors():
        rescue.apply_rescue(report.dag, os.path.abspath("c"))
    ordinary = [index for index, node in enumerate(report.dag.nodes) if node.kind.is_ordinary]
    text = rescue.format_rescue(report.dag, ordinary, [], NOW)
    Path("c").write_bytes(text.encode("utf-8", "surrogateescape"))
    assert not rescue.apply_rescue(report.dag, os.path.abspath("c"))
    assert all(report.dag.nodes[index].done for index in ordinary), "the rescue file loses a node"


def userlog(data):
    whole = RecordSplitter().feed(data, NOW)
    splitter, size = RecordSplitter(), len(data) // 7 + 1
    pieces = [splitter.feed(data[start : start + size], NOW) for start in range(0, len(data), size)]
    assert list(itertools.chain(*pieces)) == whole, "the events depend on how the bytes arrive"
    events = [record.event() for record in whole]
    assert Outcomes(events).ended == Outcomes([*reversed(events), *events]).ended


def wire(data):
    # Few mutations keep a length right, so the bytes also go in as the body of one frame.
    for stream in (data, len(data).to_bytes(4) + data):
        reader = frames.FrameReader()
        reader.feed(stream)
        with contextlib.suppress(frames.ProtocolError):
            while frame := reader.next_frame():
                relay(*frame)


def relay(kind, fields):
    message = schema.decode(kind, fields)
    sent = schema.encode(message)
    try:
        again = schema.decode(*frames.unpack(sent[4:]))
    except frames.ProtocolError as error:
        raise AssertionError(f"a message that was taken cannot be passed on: {error}") from error
    assert schema.encode(again) == sent
    for cluster in message.clusters if kind == "Submit" else ():
        for template in cluster.templates:
            # The schedd fills in whatever a client has sent.
            JobFactory(template, cluster.ad, "host", []).make(template.first, {})


TARGETS = {
    "classad": expression,
    "submit": submit,
    "config": config,
    "dag": dag,
    "userlog": userlog,
    "wire": wire,
}
