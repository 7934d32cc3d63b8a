"""The pages of batches, jobs and DAGs in a real Chromium."""

import base64
import os
import time

import pytest

from pybatchd.common.job.codes import JobStatus
from support.browser import see
from support.dags import Dags
from support.waiting import wait_until
from support.web import MARKUP, Web

pytestmark = pytest.mark.slow

NEVER_RUNS = "executable = /bin/true\nrequirements = false\n"
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


@pytest.fixture
def web(web, tmp_path):
    web.pool.work = tmp_path
    return web


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def click(scope, name, role="button"):
    scope.get_by_role(role, name=name).first.click()


def title_has(page, text):
    page.locator("h1", has_text=text).wait_for()


def test_remove_touches_only_the_clusters_that_its_dialog_names(web, page):
    old = web.pool.submit("batch_name = flaky\nexecutable = /bin/true\nqueue 2")
    web.pool.wait_for_empty_queue()
    shown = web.pool.submit(f"{NEVER_RUNS}batch_name = flaky\nqueue 3")
    page.goto(f"{web.address}#/jobs/{old}.1")
    click(page, "flaky", "link")
    see(page, f"Batch {old} ·")
    assert page.get_by_role("button", name="Remove").count() == 0

    page.keyboard.type(f"/{shown}\n")
    click(page, "Remove")
    see(page, f"Remove 3 queued jobs of flaky (cluster {shown})?")
    page.go_back()
    page.get_by_role("dialog").wait_for(state="hidden")
    page.go_forward()
    click(page, "Remove")
    page.get_by_role("dialog").wait_for()
    later = web.pool.submit(f"{NEVER_RUNS}batch_name = flaky\nqueue")
    click(page.get_by_role("dialog"), "Remove")
    see(page, "Removed 3 jobs.")
    assert [job["ClusterId"] for job in web.pool.queue()] == [later]


def test_failures_are_counted_apart_grouped_by_cause_and_can_be_rerun(web, page):
    web.pool.write("try", '#!/bin/sh\n[ $1 = 0 -o -e mended ] || { echo "no luck" >&2; exit 3; }')
    cluster = web.pool.submit("executable = try\narguments = $(Process)\nerror = err.$(Process)\nqueue 21")
    page.goto(f"{web.address}#/batches/{cluster}")
    title_has(page, "failed")
    assert card(page, "Progress").locator(".legend li").all_inner_texts() == ["1 succeeded", "20 failed"]
    assert "20 failed Exit code 3 no luck" in " ".join(card(page, "Causes").inner_text().split())
    assert card(page, "Run time").locator("[title$='jobs']:not([title$=' 0 jobs'])").count() > 0
    click(card(page, "Jobs"), "Failed 20", "link")
    page.get_by_role("link", name=f"{cluster}.0", exact=True).wait_for(state="detached")
    click(card(page, "Jobs"), f"{cluster}.5", "link")
    see(page, "To fix this job:")
    assert page.locator(".fixes code").all_inner_texts() == [f"pyrerun {cluster}.5", f"pyrerun {cluster}"]
    page.go_back()

    web.pool.write("mended", "")
    click(page, "Rerun failed")
    see(page, f"Rerun 20 failed jobs of Cluster {cluster} (cluster {cluster})?")
    page.get_by_label("Memory", exact=True).fill("77M")
    page.keyboard.press("Enter")
    see(page, f"Queued 20 jobs again, as cluster {cluster + 1}.")
    see(page, "21 succeeded")
    assert web.pool.wait_for_history(f"{cluster + 1}.0")["RequestMemory"] == 77

    page.locator(".cells").focus()
    for key in ("Home", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    see(page, f"Job {cluster}.2: succeeded")
    page.keyboard.press("Enter")
    title_has(page, f"Job {cluster + 1}.1")


def test_priority_throttle_and_requests_are_changed_and_a_bad_value_changes_nothing(web, page):
    cluster = web.pool.submit(f"{NEVER_RUNS}queue 4")
    page.goto(f"{web.address}#/batches/{cluster}")
    click(page, "Change")
    see(page, f"Change 4 queued jobs of Cluster {cluster} (cluster {cluster})?")
    for label, text in {"Priority": "7", "Most jobs at once": "2", "Memory": "4 GG"}.items():
        page.get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Enter")
    page.get_by_role("alert").filter(has_text="4 GG").wait_for()
    assert web.pool.job(cluster)["JobPrio"] == 0
    page.get_by_label("Memory", exact=True).fill("2G")
    page.keyboard.press("Enter")
    see(page, "Changed 4 jobs.")
    assert {(ad["JobPrio"], ad["JobMaxRunning"], ad["RequestMemory"]) for ad in web.pool.queue()} == {
        (7, 2, 2048)
    }


def test_a_new_pyweb_finds_ended_batches_by_name_owner_and_day(web, page):
    cluster = web.pool.submit(f"batch_name = Needle {MARKUP}\nexecutable = /bin/false\nqueue")
    removed = web.pool.submit(f"{NEVER_RUNS}batch_name = needless\nqueue")
    web.pool.run("pyrm", removed)
    web.pool.submit("".join(f"executable = /bin/{('true', 'echo')[n % 2]}\nqueue\n" for n in range(26)))
    web.pool.wait_for_empty_queue()
    with Web(web.pool) as fresh:
        page.goto(f"{fresh.address}#/batches")
        click(page, "Older", "link")
        see(page, "needless")
        page.get_by_label("Filter by name").fill(" NEEDLE")
        page.get_by_label("Owner").fill(web.pool.job(cluster)["Owner"])
        page.get_by_label("on this day").fill(time.strftime("%Y-%m-%d"))
        wait_until(lambda: page.locator("tbody .badge").all_inner_texts() == ["removed", "failed"])
        assert page.locator("main img").count() == 0
        page.get_by_label("on this day").fill("2001-02-03")
        see(page, "No batch fits the filter")
        click(page, "Batches", "link")
        see(page, "Older")
        assert page.get_by_label("Filter by name").input_value() == ""


def test_output_is_shown_as_a_terminal_would_and_a_later_jobs_file_is_marked(web, page):
    web.pool.write("draw", "#!/bin/sh\nprintf '\\033[31mred\\033[0m\\n 10%% to go\\r\\033[K100%%\\r\\n'")
    cluster = web.pool.submit("executable = draw\noutput = out\nqueue")
    ended = web.pool.wait_for_history(cluster)["EnteredCurrentStatus"]
    page.goto(f"{web.address}#/jobs/{cluster}.0")
    assert page.locator("pre").inner_text().strip() == "red\n100%"
    assert page.locator(".warning").count() == 0
    os.utime(web.pool.write("out", "a later run"), (ended + 2, ended + 2))
    see(page, "The file was written after this job had ended.")


def test_a_dags_run_keeps_its_graph_its_jobs_and_the_cause_of_each_failure(web, page):
    dags = Dags(web.pool)
    web.pool.write("six.sub", "shell = test $(Process) != 3 -o -e mended\nqueue 6")
    web.pool.write("gone.sub", "executable = /bin/true\nqueue")
    web.pool.write("inner.dag", "JOB within step.sub")
    lines = [
        "JOB six six.sub",
        "JOB pre step.sub",
        "JOB post step.sub",
        "JOB gone gone.sub",
        "SUBDAG EXTERNAL part inner.dag",
    ]
    scripts = "\nSCRIPT PRE pre /bin/false\nSCRIPT POST post /bin/false\nSCRIPT PRE gone /bin/rm gone.sub"
    first = dags.run("\n".join(lines) + scripts)["ClusterId"]
    jobs = {ad["DAGNodeName"]: ad["ClusterId"] for ad in dags.jobs_of(first)}
    web.pool.write("mended", "")
    web.pool.write("gone.sub", "executable = /bin/true\nqueue")
    second = dags.run("\n".join(["JOB added step.sub", *reversed(lines)]))["ClusterId"]

    with Web(web.pool) as fresh:
        page.goto(fresh.address)
        see(page, "Cores in use")
        page.keyboard.type(f"/{first}\n")
        see(page, f"resumed as DAG {second}")
        boxes = dict(
            zip(
                *(page.locator(f".box {each}").all_inner_texts() for each in ("strong", "small")), strict=True
            )
        )
        assert boxes == {"six": "failed", "pre": "failed", "post": "failed", "gone": "failed", "part": "done"}
        causes = {
            row.split()[0]: row for row in card(page, "Failed nodes").locator("tbody tr").all_inner_texts()
        }
        assert causes["six"].endswith(f"{jobs['six']}.3")
        assert ("PRE" in causes["pre"], "POST" in causes["post"], "gone.sub" in causes["gone"]) == (True,) * 3
        assert card(page, "Nodes").get_by_role("link").count() == 4

        click(card(page, "Nodes"), f"DAG {jobs['part']}", "link")
        title_has(page, "part")
        assert page.locator(".box strong").all_inner_texts() == ["within"]
        page.set_viewport_size({"width": 360, "height": 700})
        click(page, f"DAG {first}", "link")
        see(page, "Scroll sideways")


def test_a_removed_dag_counts_its_jobs_and_shows_its_nodes_as_removed(web, page):
    web.pool.write("never.sub", f"{NEVER_RUNS}queue 3")
    manager = Dags(web.pool).start("JOB one never.sub\nJOB two never.sub")
    page.goto(f"{web.address}#/dags/{manager}.0")
    see(page, "6 idle")
    click(page, "Remove")
    see(page, f"Remove the DAG flow.dag+{manager} (cluster {manager}) with its 6 queued jobs?")
    click(page.get_by_role("dialog"), "Remove")
    see(page, f"Removed the DAG flow.dag+{manager} and its 6 jobs.")
    web.pool.wait_for_empty_queue()
    page.reload()
    title_has(page, "removed")
    assert page.locator(".box small").all_inner_texts() == ["removed", "removed"]


def test_ended_jobs_of_one_name_stay_counted_and_the_running_tab_ends_with_the_result(web, page):
    web.pool.write("wait", "#!/bin/sh\nuntil [ -e go ]; do sleep 0.1; done")
    first = web.pool.submit("batch_name = mixed\nexecutable = /bin/true\nhold = true\nqueue 4")
    web.pool.submit("batch_name = mixed\nexecutable = wait\nqueue 3")
    web.pool.run("pyrelease", first)
    page.goto(f"{web.address}#/batches?search=mixed")
    see(page, "4 / 7")
    click(page, "mixed", "link")
    click(page, "Running 3", "link")
    page.locator("[aria-current]", has_text="Running").wait_for()
    web.pool.write("go", "")
    title_has(page, "succeeded")
    page.locator("[aria-current]", has_text="All 7").wait_for()
    assert card(page, "Jobs").locator(".badge").all_inner_texts() == ["succeeded"] * 7


def test_paging_keeps_the_focus_starts_at_the_top_ends_exactly_and_back_returns_to_the_place(web, page):
    cluster = web.pool.submit(f"{NEVER_RUNS}queue 75")
    page.goto(f"{web.address}#/batches/{cluster}?state=idle")
    following = page.get_by_role("link", name="Next page")
    following.focus()
    for shown in ("26 to 50 of 75", "51 to 75 of 75"):
        page.keyboard.press("Enter")
        see(page, shown)
        assert following.evaluate("link => link === document.activeElement")
        assert 0 <= card(page, "Jobs").bounding_box()["y"] < 50
    assert following.is_disabled()

    last = page.get_by_role("link", name=f"{cluster}.74")
    last.focus()
    place = page.evaluate("scrollY")
    page.keyboard.press("Enter")
    title_has(page, f"Job {cluster}.74")
    page.go_back()
    see(page, "51 to 75 of 75")
    assert last.evaluate("link => [scrollY, link === document.activeElement]") == [place, True]

    page.get_by_role("button", name="Hold").dblclick()
    see(page, "75 held")
    assert page.locator("#toast").inner_text() == "Held 75 jobs."
    web.pool.run("pyrm", cluster)
    page.locator("[aria-current]", has_text="All 75").wait_for()
    title_has(page, "removed")


def test_jobs_that_are_left_in_the_queue_can_be_removed_and_keep_their_outcome(web, page):
    cluster = web.pool.submit("executable = /bin/true\nleave_in_queue = JobStatus == 4\nqueue 2")
    page.goto(f"{web.address}#/batches/{cluster}?state=succeeded")
    title_has(page, "succeeded")
    click(page, "Remove")
    see(page, "Ended jobs leave the queue and keep their outcome.")
    click(page.get_by_role("dialog"), "Remove")
    page.locator("main").get_by_role("button", name="Remove").wait_for(state="detached")
    assert web.pool.queue() == []
    assert card(page, "Jobs").locator(".badge").all_inner_texts() == ["succeeded"] * 2


def test_a_silent_schedd_is_announced_until_it_answers_again(web, page):
    cluster = web.pool.submit(f"{NEVER_RUNS}queue")
    page.goto(f"{web.address}#/batches/{cluster}")
    see(page, "1 idle")
    with web.pool.paused("schedd"):
        see(page, "The pool has not answered since")
    page.get_by_text("The pool has not answered since").wait_for(state="detached")
    see(page, "1 idle")


def test_a_cell_of_a_very_large_batch_opens_on_its_jobs(web, page):
    cluster = web.pool.submit(f"{NEVER_RUNS}queue 20000")
    web.pool.run("pyhold", f"{cluster}.19998")
    page.goto(f"{web.address}#/batches/{cluster}")
    page.locator(".cells").focus()
    page.keyboard.press("End")
    see(page, f"Jobs {cluster}.19998 to {cluster}.19999: some held")
    page.keyboard.press("Enter")
    see(page, f"Jobs {cluster}.19000 to {cluster}.19999")
    click(card(page, "Jobs"), "Held 1", "link")
    click(card(page, "Jobs"), f"{cluster}.19998", "link")
    title_has(page, "held")


@pytest.mark.parametrize("transfer", ["NO", "YES"])
def test_frames_show_as_they_arrive_and_only_real_images_are_served(web, page, transfer):
    (web.pool.work / "input.png").write_bytes(PNG)
    os.utime(web.pool.work / "input.png", (0, 0))
    web.pool.write(
        "render", f"#!/bin/sh\ncp {web.pool.work}/input.png frame$1.png\necho '{MARKUP}' > fake.png"
    )
    cluster = web.pool.submit(
        f"executable = render\narguments = $(Process)\nshould_transfer_files = {transfer}\n"
        "hold = true\nqueue 2"
    )
    page.goto(f"{web.address}#/batches/{cluster}")
    for proc in range(2):
        web.pool.run("pyrelease", f"{cluster}.{proc}")
        assert (
            page.get_by_alt_text(f"frame{proc}.png").evaluate(
                "image => image.decode().then(() => image.naturalWidth)"
            )
            == 1
        )
    wait_until(
        lambda: (
            sorted(page.locator("figure img").evaluate_all("all => all.map(each => each.alt)"))
            == ["frame0.png", "frame1.png"]
        )
    )
    page.keyboard.type(f"/{cluster}.1\n")
    title_has(page, f"Job {cluster}.1")
    page.get_by_alt_text("frame1.png").wait_for()
    assert page.locator("figure").count() == 1


def test_a_parallel_job_lists_its_nodes_with_the_output_of_each(web, page):
    web.pool.write("node", "#!/bin/sh\necho I am node $1\nexec sleep 600")
    cluster = web.pool.submit(
        "universe = parallel\nmachine_count = 2\nexecutable = node\narguments = $(Node)\n"
        "output = out.$(Node)\nqueue"
    )
    web.pool.wait_for_status(cluster, JobStatus.RUNNING)
    page.goto(f"{web.address}#/batches/{cluster}")
    see(page, "2 nodes")
    click(card(page, "Jobs"), f"{cluster}.0", "link")
    see(page, "I am node 0")
    click(page, "Output of node 1", "link")
    see(page, "I am node 1")


def test_a_job_whose_host_is_out_of_contact_says_so(pool, page):
    cluster = pool.start().submit("executable = /bin/sleep\narguments = 600\noutput = out\nqueue")
    wait_until(lambda: pool.job(cluster).integer("NumJobStarts"))
    with Web(pool) as web, pool.paused("master"):
        pool.kill("startd")
        page.goto(f"{web.address}#/batches/{cluster}")
        see(page, "is lost; runs again at")
        click(card(page, "Jobs"), f"{cluster}.0", "link")
        title_has(page, "disconnected")
        see(page, f"pyvacate -force {cluster}.0")
        see(page, "which is out of contact")
