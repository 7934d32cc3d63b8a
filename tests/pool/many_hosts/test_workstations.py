"""Inviting workstations and choosing accounts, in a personal pool on loopback."""

import pytest

from pybatchd.common.pool.security.vouching import Vouching
from pybatchd.common.pool.worker_names import in_domain, is_same_person
from support.hosts import Lab, lines
from support.waiting import wait_until


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("workstations")) as lab:
        lab.start()
        yield lab


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ("--role workstation --user ann", "--may-act-as-me"),
        ("--role workstation --user ann --domain x --may-act-as-me", "central host's UID_DOMAIN"),
        ("--role workstation --user ann,b@d --may-act-as-me", "'b@d' cannot be a user's name"),
        ("--user ann,ben --may-act-as-me", "a remote user is invited with --user NAME"),
        ("--accounts everybody", "Give --accounts shared or --accounts separate"),
    ],
)
def test_a_faulty_invitation_is_refused(lab, options, problem):
    assert problem in lab.central.run("pymaster", "invite", *options.split(), status=1).stderr


def test_a_choice_that_a_later_file_overrides_is_refused_and_leaves_nothing(lab):
    lab.central.configure("SHARE_ACCOUNTS = false", name="95-late")
    assert "95-late.conf:1" in lab.central.run("pymaster", "invite", "--accounts", "shared", status=1).stderr
    assert not (lab.central.home.config_folder / "90-accounts.conf").exists()
    (lab.central.home.config_folder / "95-late.conf").unlink()


def test_a_replaced_workstation_keeps_its_users_unless_the_invitation_names_others(lab):
    lab.certify("desk", "--role", "workstation", "--user", "ben", "--user", "ann")
    for folder, options, users in (("second", (), "ann ben"), ("third", ("--user", "cy"), "cy")):
        lab.certify(folder, "--may-act-as-me", "--replace", "desk", *options)
        row = lab.members()["desk"]
        assert (row["role"], row["users"], row["domain"]) == ("workstation", users, "central")


def test_a_queued_job_is_charged_to_its_owners_new_name_when_the_domain_changes(lab):
    cluster = lab.central.submit(
        "executable = /bin/true\naccounting_group = art\nrequirements = false\nqueue"
    )
    lab.central.configure("UID_DOMAIN = new.example", name="60-domain")
    lab.central.run("pyreconfig")
    owner = lab.central.job(cluster)["Owner"]
    wait_until(
        lambda: lines(lab.central, "pystatus", "-submitters", "-af", "Name") == [f"art.{owner}@new.example"]
    )
    lab.central.run("pyrm", cluster)
    (lab.central.home.config_folder / "60-domain.conf").unlink()
    lab.central.run("pyreconfig")


def test_a_workstation_vouches_for_its_users_in_any_accounting_group_and_for_nobody_else():
    desk = Vouching("desk", "lab", ("ann",))
    submitters = ["ann@lab", "art.ann@LAB", "joann@lab", "ann.ben@lab", "ann@remote", "ann@desk", "@lab"]
    assert list(filter(desk.covers_submitter, submitters)) == ["ann@lab", "art.ann@LAB"]
    assert not desk.covers_user("art.ann@lab")


def test_a_remote_user_never_becomes_the_local_user_of_that_name():
    assert in_domain("ann@remote", "lab") == "ann@remote"
    assert is_same_person("ann@old", "ann@lab")
    assert not is_same_person("ann@remote", "ann@lab")
