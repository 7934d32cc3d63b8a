"""Users share a queue, and each can change only their own part of it."""

import pytest

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import HoldCode, JobStatus
from pybatchd.common.protocol.messages.queue import (
    Acted,
    Action,
    ActOnJobs,
    EditJobs,
    OpenSpool,
    ReserveClusters,
    Selection,
    SpoolFilled,
)
from pybatchd.common.protocol.messages.session import Refusal
from pybatchd.common.protocol.messages.shadow import AppendLog, CheckRun
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.events import WantWorkers
from pybatchd.daemons.schedd.requests.authorization import PROTECTED
from support.schedd import ModelSchedd, client

BOB = client("bob")
RULE = """
SUBMIT_REQUIREMENT_NAMES = Small
SUBMIT_REQUIREMENT_Small = TARGET.RequestMemory <= 1000
SUBMIT_REQUIREMENT_Small_REASON = "Ask for 1000 MB at most."
"""


@pytest.fixture
def schedd(tmp_path):
    return ModelSchedd(tmp_path, f"QUEUE_SUPER_USERS = carol\n{RULE}", is_system_pool=True)


@pytest.mark.parametrize("stranger", [BOB, client("alice", is_remote_user=True), client("")])
def test_only_its_owner_can_change_a_job(schedd, stranger):
    schedd.submit(IsSpooled=True)
    before, one = schedd.jobs(), Selection(["1"])
    requests = [ActOnJobs(action, one) for action in Action]
    requests += [
        EditJobs(one, ClassAd({"Cmd": "/evil"})),
        OpenSpool("1.0"),
        SpoolFilled(one),
    ]

    assert all(isinstance(schedd.ask(stranger, request), Refusal) for request in requests)
    assert schedd.jobs() == before


def test_a_constraint_takes_only_ones_own_jobs_and_a_super_user_takes_any(schedd):
    schedd.submit()
    schedd.submit(by=BOB)

    assert schedd.act(Action.REMOVE, by=BOB) == Acted(changed=1)
    assert [job["Owner"] for job in schedd.jobs()] == ["alice"]
    assert schedd.act(Action.REMOVE, by=client("carol")) == Acted(changed=1)


def test_nobody_can_pose_as_another_or_edit_a_protected_attribute(schedd):
    assert "cannot submit as bob" in schedd.submit(Owner="bob").problem
    assert "no jobs of root" in schedd.submit(by=client("root")).problem
    schedd.submit(User="bob@lab")

    for name in PROTECTED:
        assert (
            "protected" in schedd.ask(schedd.alice, EditJobs(Selection(), ClassAd({name.upper(): 1}))).problem
        )
    assert [job["User"] for job in schedd.jobs()] == ["alice@lab"]
    assert "permission denied" in schedd.submit(by=BOB, parent=3).problem


def test_a_jobs_environment_is_its_owners_secret_even_in_a_constraint(schedd):
    schedd.submit(Environment="TOKEN=hunter2")
    guess = 'regexp("hunter", Environment)'

    assert "Environment" not in schedd.jobs(by=BOB)[0]
    assert (len(schedd.jobs(BOB, guess)), len(schedd.jobs(schedd.alice, guess))) == (0, 1)


def test_a_site_rule_refuses_a_submit_and_an_edit_in_its_own_words(schedd):
    assert schedd.submit(RequestMemory=2000).remedy == "Ask for 1000 MB at most."
    schedd.submit(RequestMemory=1000)

    answer = schedd.ask(schedd.alice, EditJobs(Selection(), ClassAd({"RequestMemory": 2000})))

    assert "SUBMIT_REQUIREMENT_Small" in answer.problem
    assert [job["RequestMemory"] for job in schedd.jobs()] == [1000]


def test_a_caller_from_another_host_may_only_look(schedd):
    schedd.submit()
    assert "can only be read" in schedd.ask(client(""), ReserveClusters(1)).problem
    assert len(schedd.jobs(by=client(""))) == 1


def test_a_remote_users_job_is_spooled_and_waits_for_its_files(schedd):
    guest = client("dave", is_remote_user=True)
    assert "must be spooled" in schedd.submit(by=guest).problem
    assert "only vanilla" in schedd.submit(by=guest, IsSpooled=True, JobUniverse=12).problem
    schedd.submit(by=guest, IsSpooled=True, UserLog="/etc/passwd")

    assert schedd.act(Action.RELEASE, by=guest) == Acted(wrong_status=1)
    assert schedd.jobs()[0]["HoldReasonCode"] == HoldCode.SPOOLING_INPUT
    schedd.ask(guest, SpoolFilled(Selection()))

    assert schedd.jobs()[0]["JobStatus"] == JobStatus.IDLE
    schedd.connect(Role.SHADOW, dialled="shadow@dave@remote")
    assert {each.path for each in schedd.sent(AppendLog)} == {
        str(schedd.home.spool_of("dave@remote", "3.0") / "job.log")
    }


def test_a_ticket_opens_one_run_at_its_owners_shadow(schedd):
    schedd.submit()
    _, start = schedd.start_one()
    own, other = (schedd.connect(Role.SHADOW, dialled=f"shadow@{name}@lab") for name in ("alice", "bob"))

    assert schedd.ask(own, CheckRun(start.run, start.ticket)).job["Cmd"] == "/bin/true"
    assert schedd.ask(own, CheckRun(start.run, "0" * 32)).job is None
    assert schedd.ask(other, CheckRun(start.run, start.ticket)).job is None
    schedd.restart()
    assert schedd.schedd.shadow_for(start.run, start.ticket) == "shadow@alice@lab"


def test_an_owner_has_workers_only_while_there_is_work_for_them(schedd):
    def wanted():
        return [each.names for each in schedd.effects if isinstance(each, WantWorkers)][-1]

    schedd.submit()
    schedd.submit(by=BOB, JobUniverse=12)
    assert wanted() == {"shadow@alice@lab", "shadow@bob@lab", "starter@bob@lab"}

    schedd.act(Action.REMOVE, by=BOB)
    schedd.time += 60
    schedd.step()
    assert wanted() == {"shadow@alice@lab"}
