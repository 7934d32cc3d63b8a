"""Very large and very many files. With `-s`, it prints its figures."""

import re
import shutil
import time
from pathlib import Path

import pytest

from support.waiting import wait_until

pytestmark = pytest.mark.slow
MOST_GROWTH_MB = 40
DAEMONS = ("shadow", "starter", "schedd", "startd")


def peak_mb(pool, daemon):
    status = Path(f"/proc/{pool.home.pid(daemon)}/status").read_text(encoding="utf-8")
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def there_and_back(pool, command):
    """Send `data` and get `back`, under the shortest lease."""
    pool.start()
    before = {daemon: peak_mb(pool, daemon) for daemon in DAEMONS}
    began = time.monotonic()
    job = pool.submit(f"""
        shell = {command}
        should_transfer_files = YES
        transfer_input_files = data
        transfer_output_files = back
        job_lease_duration = 20
        queue
    """)
    [ended] = wait_until(lambda: pool.history(job), "the job to end", timeout_s=600)
    print(f"\n{time.monotonic() - began:.1f} s")
    for daemon in DAEMONS:
        print(f"{daemon}: {before[daemon]:.0f} MB before, {peak_mb(pool, daemon):.0f} MB at its peak")
        assert peak_mb(pool, daemon) - before[daemon] < MOST_GROWTH_MB
    assert (ended["ExitCode"], ended["NumJobStarts"]) == (0, 1)


def test_a_file_of_two_gigabytes_goes_both_ways_in_bounded_memory(pool):
    size, marks = 2**31 + 7, (0, 2**20 - 3, 2**30 + 1, 2**31 - 1)
    if shutil.disk_usage(pool.folder).free < 3 * size:
        pytest.skip("it needs 6 GB of free disk")
    with open(pool.work / "data", "wb") as file:
        for mark in marks:
            file.seek(mark)
            file.write(mark.to_bytes(8))
    try:
        there_and_back(pool, "mv data back")
        assert (pool.work / "back").stat().st_size == size
        with open(pool.work / "back", "rb") as file:
            assert [(file.seek(mark), int.from_bytes(file.read(8))) for mark in marks] == [
                (m, m) for m in marks
            ]
    finally:
        (pool.work / "back").unlink(missing_ok=True)


def test_ten_thousand_small_files_go_both_ways_in_bounded_memory(pool):
    names = [f"{number % 10}/{number}" for number in range(10_000)]
    for name in names:
        pool.write(f"data/{name}", name * 100)
    there_and_back(pool, "mv data back")
    assert all(pool.read(f"back/{name}") == name * 100 for name in names)
