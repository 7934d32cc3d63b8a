import pytest

from pybatchd.common.base.spelling import nearest

KNOWN = ["request_memory", "request_cpus", "request_gpus", "arguments", "log", "output"]


@pytest.mark.parametrize(
    ("word", "meant"),
    [
        ("request_memroy", "request_memory"),
        ("RequestMemory", "request_memory"),
        ("reqest_memroy", "request_memory"),
        ("Arguements", "arguments"),
        ("request_gpu", "request_gpus"),
        ("ouput", "output"),
    ],
)
def test_a_misspelling_finds_the_word_that_was_meant(word, meant):
    assert nearest(word, KNOWN) == meant


@pytest.mark.parametrize("word", ["colour", "dog", "outdir", "", "x" * 10_000])
def test_an_unrelated_word_gets_no_suggestion(word):
    assert nearest(word, KNOWN) is None
