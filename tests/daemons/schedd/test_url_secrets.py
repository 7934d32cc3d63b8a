"""Other users see no password or query of a job's URLs."""

import pytest

from pybatchd.common.classad import Expr
from pybatchd.common.job.url_secrets import public_attribute
from pybatchd.common.protocol.messages.explain import ExplainJobs
from pybatchd.common.protocol.messages.job_waits import AwaitJobs
from pybatchd.common.protocol.messages.queue import Action, ActOnJobs, QueryJobs, Selection
from support.schedd import ModelSchedd, client

URL = "https://ann:hunter2@example.org/data?token=hunter2"


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("TransferInput", f"a,{URL},b", "a,https://***@example.org/data?***,b"),
        ("Arguments", "-u https://h/x?a=1,2 -v", "-u https://h/x?*** -v"),
        ("In", "https://TOKEN@h/x#key", "https://***@h/x#***"),
        ("In", "https://ann:a/b@c@h/x", "https://***@h/x"),
        ("In", "http://h:8080/x@2", "http://h:8080/x@2"),
        ("ContainerImage", "docker://debian:12@sha256:ab", "docker://debian:12@sha256:ab"),
        ("Mirrors", Expr(f'{{"{URL}", "b"}}'), Expr('{"https://***@example.org/data?***", "b"}')),
    ],
)
def test_only_the_secret_parts_of_a_url_are_hidden(name, value, shown):
    assert public_attribute(name, value) == shown


def test_no_request_of_another_user_shows_or_tests_the_secret(tmp_path):
    schedd, bob = ModelSchedd(tmp_path, is_system_pool=True), client("bob")
    schedd.submit(TransferInput=URL, Copy=Expr("TransferInput"))
    guesses = ['regexp("hunter", Copy)', 'regexp("hunter", eval(strcat("Transfer", "Input")))']

    for action, history in ((Action.HOLD, False), (Action.REMOVE, True)):
        waiter = client("bob")
        schedd.tell(waiter, AwaitJobs(["1"], 60.0, past_holds=True))
        schedd.ask(schedd.alice, ActOnJobs(action, Selection(["1"]), f"cannot fetch {URL}"))
        seen = str([each.message for each in schedd.effects if getattr(each, "peer", None) is waiter])
        for request in (
            QueryJobs(Selection(), history),
            QueryJobs(Selection(), history, projection=["Copy"]),
            ExplainJobs(["1.0"], in_full=True),
        ):
            assert "hunter2" in str(schedd.ask(schedd.alice, request))
            answer = str(schedd.ask(bob, request))
            assert "example.org/data" in answer
            seen += answer
        assert "hunter2" not in seen
        for guess in guesses:
            assert schedd.jobs(None, guess, history) and not schedd.jobs(bob, guess, history)
