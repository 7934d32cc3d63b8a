"""The pages about the pool, in a real Chromium."""

import os
import signal
import time

import pytest

from pybatchd.common.protocol.messages.pool_use import Amount, PoolTotals
from pybatchd.daemons.collector.use_history import UseHistory
from support.browser import see
from support.hosts import WITHOUT_STARTD, Lab
from support.waiting import wait_until
from support.web import MARKUP, WITH_DASHBOARD, Web

pytestmark = pytest.mark.slow

SLEEPS = "executable = /bin/sleep\narguments = 600\n"
DAY_S = 86400


def row(page, name):
    return page.get_by_role("row").filter(has_text=name)


def tile(page, title, value):
    page.locator(".tile", has_text=title).get_by_text(value, exact=True).wait_for()


def test_machines_show_as_paused_draining_drained_stopped_and_lost(tmp_path, page):
    with Lab(tmp_path) as lab, Web(lab.start(WITHOUT_STARTD).central) as web:
        desk, rack = lab.join("desk"), lab.join("rack", config="MAXJOBRETIREMENTTIME = 6000")
        desk.run("pymaster", "pause", "--for", "2h")
        job = lab.central.submit(f"{SLEEPS}queue")
        lab.central.wait_for_status(job, 2)
        rack.run("pydrain", "-reason", f"new disk {MARKUP}")
        page.goto(f"{web.address}#/machines")
        row(page, "desk").get_by_text("paused").wait_for()
        until = time.strftime("%H:", time.localtime(web.get("machine?name=desk")["until"]))
        assert until in row(page, "desk").inner_text()
        assert web.get("machine?name=desk")["until"] == pytest.approx(time.time() + 7200, abs=300)
        row(page, f"new disk {MARKUP}").get_by_text("draining").wait_for()
        assert lab.members()["rack"]["version"] in row(page, "rack").inner_text()
        lab.central.run("pyrm", job)
        row(page, "new disk").get_by_text("drained").wait_for()

        page.get_by_label("Filter by name or state").fill(" PAUS")
        row(page, "rack").wait_for(state="detached")
        assert row(page, "desk").count() == 1
        page.keyboard.press("Escape")
        page.keyboard.press("1")
        see(page, "No core is available for jobs. 1 machine is drained, 1 machine is paused.")

        page.keyboard.press("3")
        rack.run("pymaster", "stop")
        see(page, "1 machine in the pool")
        page.get_by_label("Hosts without slots").get_by_text("rack").wait_for()
        desk.kill("master")
        desk.kill("startd")
        row(page, "desk").get_by_text("lost contact").wait_for()
        desk.start()


def test_an_administrator_drains_and_resumes_by_keyboard_on_a_phone(web, page):
    job = web.pool.submit(f"{SLEEPS}queue 2")
    [machine] = web.wait_for("machines", lambda it: [each["jobs"] for each in it["machines"]] == [2])[
        "machines"
    ]
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{web.address}#/machines/{machine['name']}")
    page.get_by_role("button", name="Drain").press("Enter")
    see(page, f"Drain {machine['name']}?")
    see(page, "Its 4 cores will take no job until it is resumed")
    see(page, "It runs 2 jobs now: 2 of ")
    assert page.get_by_role("dialog").bounding_box()["width"] <= 360
    page.keyboard.type("new disk\n")
    page.locator("h1", has_text="drained").wait_for()
    assert [each["JobStatus"] for each in web.pool.queue(job)] == [1, 1]

    page.get_by_role("button", name="Resume").press("Enter")
    see(page, "This ends its drain (new disk).")
    page.get_by_role("dialog").get_by_role("button", name="Resume").press("Enter")
    page.locator("h1", has_text="busy").wait_for()


def test_the_tiles_count_jobs_as_pyq_does(web, page):
    web.pool.write("node.sub", f"{SLEEPS}queue")
    web.pool.run("pysubmit_dag", web.pool.write("one.dag", "JOB only node.sub"))
    page.goto(web.address)
    tile(page, "Cores in use", "1 of 4")
    cluster = web.pool.submit(f"{SLEEPS}queue 3")
    wait_until(lambda: [each["JobStatus"] for each in web.pool.queue(cluster)] == [2] * 3)
    web.pool.run("pysuspend", cluster)
    tile(page, "Jobs suspended", "3")
    tile(page, "Jobs running", "1")
    assert "1 running, 0 held, 3 suspended" in web.pool.run("pyq").stdout


def test_shares_are_of_the_whole_pool_and_keep_their_fractions(pool, page):
    pool.start(
        "NUM_CPUS = 8\nGROUP_NAMES = a b c\nGROUP_QUOTA_a = 4\nGROUP_QUOTA_DYNAMIC_b = 0.6\n"
        "GROUP_QUOTA_DYNAMIC_c = 0.1"
    )
    pool.submit(f"{SLEEPS}request_cpus = 2\naccounting_group = a\naccounting_group_user = ann\nqueue")
    with Web(pool) as web:
        page.goto(f"{web.address}#/shares")
        row(page, "ann").get_by_text("2 / 8").wait_for()
        row(page, "In no group").get_by_text("0 / 1.2").wait_for()
        see(page, "0 / 0.4")
        [ann] = web.get("shares")["users"]
        pool.run("pyuserprio", "-setfactor", ann["name"], 1)
        pool.run("pyuserprio", "-setprio", ann["name"], 1.25)
        row(page, "ann").get_by_text("1.25").wait_for()


def test_the_charts_keep_a_month_through_restarts_and_can_be_read_by_keyboard(pool, page):
    history, now = UseHistory(pool.home.state_folder / "pool-use.sqlite"), time.time()
    history.add(PoolTotals(cpus=Amount(7, 64)), now - 29 * DAY_S)
    history.save(now)
    pool.start().submit(f"{SLEEPS}queue 4")
    with Web(pool) as web:
        web.wait_for("usage?span=300", lambda use: use["points"] and use["points"][-1]["used"] == 4)
    pool.run("pymaster", "stop", "--fast")
    with Web(pool.start()) as web:
        page.set_viewport_size({"width": 360, "height": 700})
        page.goto(web.address)
        assert {each["cpus"] for each in web.get("usage?span=300")["points"]} - {None} == {4}
        month = page.get_by_role("link", name="30 d")
        assert month.bounding_box()["height"] >= 40
        month.click()
        chart = page.get_by_role("group", name="Cores.")
        wait_until(
            lambda: chart.locator(".reading").count() > 1 and "," not in chart.locator(".times").inner_text()
        )
        chart.locator(".times").get_by_text(time.strftime("%b", time.localtime(now))).first.wait_for()
        chart.press("Home")
        see(page, "7 in use, 64 in the pool")
        chart.press("ArrowRight")
        chart.get_by_text(", 4 in the pool").wait_for()
        page.get_by_label("Use by user", exact=True).get_by_role("cell", name=pool.job(1)["Owner"]).wait_for()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.get_by_role("link", name="24 h").click()
        chart.locator(".times small").first.wait_for()


def test_a_pool_whose_daemons_have_not_reported_shows_no_zeros(pool, page):
    pool.start_alone("collector")
    with Web(pool) as web:
        page.goto(web.address)
        see(page, "No machine has reported yet")
        tile(page, "Cores in use", "\N{EN DASH}")
        tile(page, "Jobs idle", "\N{EN DASH}")


def test_the_daemons_stay_listed_when_the_master_is_dead(pool, page):
    with Web(pool.start()) as web:
        page.goto(f"{web.address}#/daemons")
        row(page, "master").get_by_text("running").wait_for()
        pool.kill("master")
        row(page, "master").get_by_text("down").wait_for()
        assert page.get_by_text("running", exact=True).count() == 6
        pool.start()


def test_a_link_logs_in_once_and_a_bad_one_keeps_the_login(pool, page):
    link = pool.start(WITH_DASHBOARD).run("pyweb", "login").stdout.strip()
    page.goto(link.partition("?")[0])
    see(page, "You are not logged in")
    page.goto(link)
    see(page, "Logged in as")
    assert "login" not in page.url
    page.goto(link)
    see(page, "This link has been used")
    see(page, "0 of 4")

    os.kill(pid := pool.home.pid("dashboard"), signal.SIGSTOP)
    try:
        see(page, "may be out of date")
    finally:
        os.kill(pid, signal.SIGCONT)
    page.get_by_text("may be out of date").wait_for(state="detached")
    page.get_by_role("button", name="Log out").click()
    see(page, "You are not logged in")
    assert pool.run("pyweb", "logins").stdout == "No logins.\n"


def test_a_link_with_a_wrong_token_leaves_the_stored_one_in_use(web, page):
    page.goto(web.address)
    see(page, "Cores in use")
    page.goto(f"{web.address}wrong")
    see(page, "The token in this link is wrong.")
    see(page, "Cores in use")
