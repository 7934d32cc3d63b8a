"""The dashboard in a real Chromium."""

import re

import pytest

from pybatchd.common.job.codes import JobStatus
from pybatchd.common.pool.dashboard_settings import DashboardSettings
from pybatchd.web.certificate import ServerCertificate
from support.browser import see
from support.waiting import wait_until
from support.web import MARKUP, WITH_DASHBOARD, Web

pytestmark = pytest.mark.slow

NEVER_RUNS = "executable = /bin/true\nrequirements = false\n"


def test_the_page_needs_the_token_hides_it_and_follows_the_pool_up_and_down(pool, page):
    with Web(pool) as web:
        page.goto(f"http://127.0.0.1:{web.port}/")
        see(page, "needs pyweb's token")
        page.goto(web.address)
        see(page, "No pool is running")
        assert web.token not in page.url
        page.reload()
        pool.start()
        see(page, "The queue is empty")
        see(page, "0 of 4")
        pool.kill("negotiator")
        page.keyboard.press("5")
        page.get_by_role("link", name="The negotiator").click()
        see(page, "Its error output")
    see(page, "pyweb does not answer")


def test_a_login_link_over_tls_works_once_the_pools_certificate_is_accepted(pool, page):
    from playwright.sync_api import Error

    # The service uses the pool's certificate by itself only beyond loopback, where no test listens.
    ServerCertificate(pool.start().home, DashboardSettings("*", 0, "localhost", "", "", ""))
    pool.configure(f"{WITH_DASHBOARD}DASHBOARD_CERTIFICATE_FILE = {pool.home.state_folder / 'dashboard.pem'}")
    pool.run("pyreconfig")
    job = f"{pool.submit(f'{NEVER_RUNS}queue')}.0"
    link = wait_until(lambda: pool.run("pyweb", "login", status=None).stdout.strip(), "the dashboard")

    with pytest.raises(Error, match="ERR_CERT_AUTHORITY_INVALID"):
        page.goto(f"{link}#/jobs/{job}")
    page.locator("#details-button").click()
    page.locator("#proceed-link").click()
    see(page, "Logged in as")
    assert page.url == f"{link.partition('?')[0]}#/jobs/{job}"
    page.get_by_role("button", name="Hold").click()
    see(page, "Held 1 job.")
    assert pool.job(job)["JobStatus"] == JobStatus.HELD

    page.goto(link)
    see(page, "has been used")
    see(page, "Logged in as")
    page.get_by_role("button", name="Log out").click()
    see(page, "You are not logged in")
    assert pool.run("pyweb", "logins").stdout == "No logins.\n"


def test_a_job_is_held_released_and_removed_by_keyboard(web, page):
    job = f"{web.pool.submit(f'{NEVER_RUNS}queue')}.0"
    page.goto(web.address)
    see(page, "Cores in use")
    page.keyboard.type(f"/{job}\n")
    see(page, f"Job {job}")

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    press("Tab", "Enter")
    page.locator("h1", has_text="held").wait_for()
    press("Tab", "Enter")
    page.locator("h1", has_text="idle").wait_for()
    press("Tab", "Tab", "Enter")
    see(page, f"Remove job {job}?")
    press("Enter")
    page.get_by_role("dialog").wait_for(state="hidden")
    assert web.pool.job(job)["JobStatus"] == JobStatus.IDLE
    press("Enter")
    page.get_by_role("dialog").wait_for()
    press("Tab", "Enter")
    see(page, "Removed 1 job.")
    assert "via pyweb" in web.pool.wait_for_history(job)["RemoveReason"]


def test_output_stays_text_and_follows_its_end_until_the_reader_scrolls_back(web, page):
    words = web.pool.write("words", "line\n" * 200 + f"{MARKUP}\n")
    cluster = web.pool.submit(
        f"executable = /usr/bin/tail\narguments = -n 999 -f {words}\noutput = out\n"
        f"batch_name = {MARKUP}\nqueue"
    )
    page.goto(f"{web.address}#/jobs/{cluster}.0")
    output = page.locator("pre", has_text=MARKUP)
    assert output.evaluate("pre => pre.scrollTop") > 1000
    page.get_by_role("link", name=MARKUP).wait_for()
    assert page.locator("main img").count() == 0

    output.focus()
    output.evaluate("pre => { pre.scrollTop = 40; scrollTo(0, 150); }")
    with words.open("a", encoding="utf-8") as file:
        file.write("more to read\n")
    see(page, "more to read")
    assert output.evaluate("pre => [pre.scrollTop, scrollY, pre === document.activeElement]") == [
        40,
        150,
        True,
    ]


def test_typing_in_a_filter_goes_on_while_the_page_updates(web, page):
    for name in ("apples", "pears"):
        web.pool.submit(f"{NEVER_RUNS}batch_name = {name}\nqueue")
    page.goto(f"{web.address}#/batches")
    see(page, "pears")
    page.get_by_label("Filter by name").press_sequentially("ap")
    page.get_by_text("pears").wait_for(state="detached")
    web.pool.submit(f"{NEVER_RUNS}batch_name = apricots\nqueue")
    see(page, "apricots")
    page.keyboard.type("r")
    page.get_by_text("apples").wait_for(state="detached")
    assert page.get_by_label("Filter by name").input_value() == "apr"


def test_a_big_dag_is_a_few_boxes_and_every_page_fits_a_phone_in_both_themes(web, page):
    nodes = [f"part_{number}" for number in range(3000)]
    web.pool.write("never.sub", f"{NEVER_RUNS}queue")
    jobs = "".join(f"JOB {name} never.sub\n" for name in ("split", *nodes, "merge"))
    web.pool.write(
        "big.dag", f"{jobs}PARENT split CHILD {' '.join(nodes)}\nPARENT {' '.join(nodes)} CHILD merge"
    )
    web.pool.run("pysubmit_dag", "big.dag")
    cluster = web.pool.submit(f"{NEVER_RUNS}batch_name = {'long' * 40}\narguments = {'x' * 500}\nqueue")
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(web.address)
    page.get_by_role("link", name="big.dag").click()
    page.get_by_role("link", name="part_*").click()
    see(page, "1 to 100 of 3,000")
    assert page.locator(".box strong").all_inner_texts() == ["split", "part_*", "merge"]

    [machine] = web.get("machines")["machines"]
    pages = {
        page.url.partition("#/")[2]: "big.dag",
        "": "Overview",
        "batches": "Batches",
        f"batches/{cluster}": "long",
        f"jobs/{cluster}.0": "Job",
        "machines": "Machines",
        f"machines/{machine['name']}": machine["name"],
        "shares": "Fair share",
        "daemons": "Daemons",
    }
    for path, title in pages.items():
        page.evaluate("path => location.hash = `#/${path}`", path)
        page.locator("h1", has_text=title).wait_for()
        assert page.get_by_role("alert").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path

    def brightness(scheme):
        page.emulate_media(color_scheme=scheme)
        return int(re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])

    assert brightness("dark") < 50 < 200 < brightness("light")
