"""Our bindings give the same values, of the same types, as HTCondor's compiled ones."""

import pickle
from collections.abc import Mapping
from datetime import datetime
from enum import Enum

import pytest

from pybatchd.api.bindings import classad2, htcondor2
from pybatchd.common.userlog.events import Event
from pybatchd.common.userlog.writer import format_event
from support.event_samples import NOW, each_sample

AD = r"""[i = 1; s = "x\"é"; e = i + 1; l = {1, "a", i + 1, [z = 1], {2}}; n = [q = i; r = 2]; u = undefined;
    er = error; neg = -1; f = 1.5; p = (3); t = absTime("2020-01-01T00:00:00+02:00"); rt = relTime(5);
    b = true; m = missing; w = split("a b"); Requirements = TARGET.i == 1]"""


@pytest.fixture
def real(monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", "ONLY_ENV")
    return pytest.importorskip("htcondor2", reason="HTCondor's bindings exist only for Linux")


def typed(value):
    if isinstance(value, Mapping):
        return type(value).__name__, {name: typed(each) for name, each in value.items()}
    return type(value).__name__, list(map(typed, value)) if isinstance(value, list) else repr(value)


def attempt(use, module):
    try:
        return typed(use(module))
    except Exception as error:
        return "ClassAdException" if isinstance(error, module.ClassAdException) else type(error).__name__


def parsed_one_by_one(module, path, text):
    path.write_text(text, encoding="utf-8")
    with path.open(encoding="utf-8") as file:
        return [module.parseNext(file), module.parseNext(file)]


@pytest.mark.parametrize(
    "use",
    [
        lambda c: c.ClassAd(AD),
        lambda c: [c.ClassAd(AD).eval(name) for name in c.ClassAd(AD)],
        lambda c: [c.ClassAd(AD).lookup(name) for name in c.ClassAd(AD)],
        lambda c: [show(c.ClassAd(AD)) for show in (str, repr, len, c.ClassAd.printOld)],
        lambda c: [
            c.ClassAd(AD).get("I"),
            c.ClassAd(AD).get("none"),
            "NEG" in c.ClassAd(AD),
            bool(c.ClassAd()),
        ],
        lambda c: pickle.loads(pickle.dumps(c.ClassAd(AD))),
        lambda c: [c.ClassAd(AD).matches(c.ClassAd(AD)), c.ClassAd(AD).symmetricMatch(c.ClassAd({"i": 1}))],
        lambda c: [c.ClassAd({"a": 1}) == other for other in (c.ClassAd({"A": 1}), c.ClassAd(), {"a": 1})],
        lambda c: c.ClassAd(
            {"a": None, "b": [1, None, {"x": 1.0}], "c": b"x", "d": c.Value.Error, "e": (1,)}
        ),
        lambda c: c.ClassAd({"t": datetime(2020, 1, 1), "e": c.ExprTree("a&&b"), "n": c.ExprTree("5")}),
        lambda c: c.ClassAd(AD)["e"].eval(),
        lambda c: c.ExprTree("i + TARGET.j").eval(c.ClassAd(AD), c.ClassAd({"j": 0.5})),
        lambda c: c.ExprTree("e * 2").simplify(c.ClassAd(AD)),
        lambda c: [c.ExprTree(text).eval() for text in ("1/0", "7/2", 'strcat("a", 1)', "{1, 2}", None)],
        lambda c: [c.quote('a"b\\c\né'), c.unquote(c.quote('a"b\\c\né'))],
        lambda c: c.parseOne('a = 1\nb = "x"\n\nc = a + 1\n'),
        lambda c: list(c.parseAds("a = 1\nb = 2\n\nc = 3\n")),
        lambda c: list(c.parseAds('[a = "]"] [b = [c = 1];\n d = {1}[0]]')),
        lambda c: [c.parseNext(""), c.parseOne("")],
        lambda c: c.ClassAd(AD)["none"],
        lambda c: c.ClassAd(AD).eval("none"),
        lambda c: c.ClassAd(AD)[1],
        lambda c: c.ClassAd("a = 1"),
        lambda c: c.ExprTree("1 +"),
    ],
)
def test_classads_agree(real, use):
    assert attempt(use, classad2) == attempt(use, real.classad)


@pytest.mark.parametrize("text", ["a = 1\nb = 2\n\nc = 3\n", "[a = 1;\n b = 2]\n[c = 3]\n"])
def test_each_parse_next_reads_the_next_ad_of_a_file(tmp_path, text):
    assert list(map(dict, parsed_one_by_one(classad2, tmp_path / "ads", text))) == [
        {"a": 1, "b": 2},
        {"c": 3},
    ]


@each_sample
def test_events_agree(real, tmp_path, number, details):
    (tmp_path / "log").write_text(format_event(Event(number, 12, 5, NOW, details)), encoding="utf-8")

    def read(module):
        with module.JobEventLog(str(tmp_path / "log")) as log:
            (event,) = log.events(stop_after=0)
        return typed([event, event.type, event.cluster, event.proc, event.timestamp, repr(event)])

    assert read(htcondor2) == read(real)


@pytest.mark.parametrize("name", ["JobAction", "JobEventType", "JobStatus", "AdTypes", "DaemonTypes"])
def test_enums_agree(real, name):
    ours = getattr(htcondor2, name)
    assert issubclass(ours, Enum) and all(getattr(real, name)[each.name] == each for each in ours)


@pytest.mark.parametrize(
    "given", [{"+a": "1", "Flag": True, "n": 2}, "a = 1\nb = $(a)\n+c = 2\nqueue 3 x in (p, q)"]
)
def test_descriptions_agree(real, given):
    ours, theirs = htcondor2.Submit(given), real.Submit(given)
    assert (dict(ours), ours.getQArgs()) == (dict(theirs), theirs.getQArgs())
    assert [ours.expand(name) for name in ours] == [theirs.expand(name) for name in ours]
