"""How long each page of the dashboard takes to show in Chromium, in a large pool and in a small one."""

import contextlib
import gc
import shutil
import tempfile

import psutil
import trio
from benchmarks.fleet import Play, start_for_hosts
from benchmarks.measuring import Row, not_installed
from benchmarks.played_hosts import Fleet

import pybatchd
from support.pool import Pool
from support.web import QUIET, Web

_LEASE_S = 2400
_JOBS_IN_SMALL_BATCH = 50
# Returns the milliseconds from going to a page until it is drawn.
_VISIT = """path => new Promise((resolve) => {
    const began = performance.now();
    const main = document.querySelector("main");
    const finish = () => requestAnimationFrame(() => resolve(performance.now() - began));
    new MutationObserver(() => main.ariaBusy === "false" && finish()).observe(main, { childList: true });
    location.hash = `#/${path}`;
})"""


def _fill_history(pool, jobs):
    """Most jobs are in one batch, a fifth in small ones, and one in 200 in a DAG. Returns the pages."""
    nodes, small = jobs // 200 + 1, jobs // 5 // _JOBS_IN_SMALL_BATCH
    # No-op jobs end without running, so that a million of them take a minute or so.
    pool.write("node.sub", "executable = /bin/true\nnoop_job = true\nqueue")
    names = [f"part_{number}" for number in range(nodes)]
    lines = [f"JOB {name} node.sub" for name in (*names, "merge")]
    dag_file = pool.write("wide.dag", "\n".join([*lines, f"PARENT {' '.join(names)} CHILD merge"]))
    large = pool.submit(
        "executable = /bin/false\narguments = $(Process)\nbatch_name = oldest\nnoop_job = true\n"
        f"queue {jobs - nodes - small * _JOBS_IN_SMALL_BATCH}"
    )
    with pybatchd.Pool(pool.home.path) as client, contextlib.chdir(pool.work):
        [dag] = client.submit_dag(dag_file).clusters
        for number in range(small):
            client.submit(
                executable="/bin/true",
                noop_job=True,
                batch_name=f"sweep {number}",
                count=_JOBS_IN_SMALL_BATCH,
            )
    pool.wait_for_empty_queue(120 + jobs / 500)
    return {
        "overview": "",
        "batches": "batches",
        "largest batch": f"batches/{large}",
        "search for the oldest batch": "batches?search=oldest",
        "last page of the largest batch": f"batches/{large}?state=succeeded&page=999999",
        "DAG": f"dags/{dag}.0",
        "job": f"jobs/{large}.{jobs // 2}",
        "machines": "machines",
        "machine": "machines/node0001.fleet.test",
        "fair share": "shares",
        "daemons": "daemons",
    }


def _visit_all(pool, pages, rounds):
    """Returns the seconds of each page's slowest visit, including the first."""
    from playwright.sync_api import sync_playwright

    slowest = dict.fromkeys(pages, 0.0)
    with Web(pool) as web, sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET.split()
        ).new_page()
        page.goto(f"{web.address}#/daemons")
        page.locator("h1").wait_for()
        for name, path in [*pages.items()] * rounds:
            slowest[name] = max(slowest[name], page.evaluate(_VISIT, path) / 1000)
            assert not page.get_by_role("alert").all_inner_texts(), name
    return slowest


def _measure(jobs, hosts, rounds):
    async def with_hosts():
        async with trio.open_nursery() as nursery:
            await Play(pool, Fleet(contexts, folder, nursery)).connect()
            slowest = await trio.to_thread.run_sync(_visit_all, pool, pages, rounds)
            nursery.cancel_scope.cancel()
        return slowest

    with tempfile.TemporaryDirectory() as scratch, contextlib.closing(Pool(scratch)) as pool:
        contexts, folder = start_for_hosts(pool, hosts, _LEASE_S)
        pages = _fill_history(pool, jobs)
        # Looking for cycles among all the hosts' objects would stall the browser's driver.
        gc.disable()
        try:
            return trio.run(with_hosts)
        finally:
            gc.enable()


def dashboard(options):
    if not shutil.which("chromium"):
        yield not_installed("The dashboard's pages", "Chromium")
        return
    _, most_files = psutil.Process().rlimit(psutil.RLIMIT_NOFILE)
    psutil.Process().rlimit(psutil.RLIMIT_NOFILE, (most_files, most_files))
    jobs, hosts = max(options.scaled(1_000_000), 500), max(options.scaled(2000), 2)
    large, small = _measure(jobs, hosts, options.rounds), _measure(500, 2, options.rounds)
    for name, seconds in large.items():
        result = f"{seconds * 1000:.0f} ms at worst; {small[name] * 1000:.0f} ms with 500 jobs and 2 machines"
        yield Row(f"Page: {name}, with {jobs:,} past jobs and {hosts:,} machines", result, "1 s", seconds < 1)
