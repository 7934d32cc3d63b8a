"""The benchmark's load generator, at a size that takes seconds."""

from benchmarks.fleet import play


def test_played_hosts_run_every_job_once_and_keep_their_leases(pool):
    # The play itself checks that all jobs run at once, and that the log has each of their events once.
    life = play(pool, hosts=8, lease_s=9, hold_s=3.5)

    assert life.tally.starts.total() == life.jobs == 200
    assert life.tally.counts["renewed"] >= life.jobs
    assert not life.tally.troubles
