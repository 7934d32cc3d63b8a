"""A start is counted even if its report never reached the schedd."""

from pybatchd.common.pool.control.stop_requests import StopMode
from pybatchd.common.protocol.messages.runs import RunStarted
from simulation.pool import simulate
from simulation.stage import calm_pool, host_of_first_run, submit, wait_for


def start_unreported(world, lease_s):
    """Start a job on a host that is cut off from the schedd just before it reports that. Return the host."""
    calm_pool(world, execute_hosts=1, lease_s=lease_s)
    (schedd,), (host,) = world.submit_hosts, world.execute_hosts
    startd = host.processes["startd"]
    send = startd.send

    def cut_at_the_start(peer, message):
        world.cuts[host, schedd] |= isinstance(message, RunStarted)
        send(peer, message)

    startd.send = cut_at_the_start
    submit(schedd)
    host_of_first_run(world)
    wait_for(world, lambda: world.cuts[host, schedd])
    startd.send = send
    return host


def assert_two_starts(story):
    worlds = []
    result = simulate(1, script=lambda world: (worlds.append(world), story(world)))
    assert not result.violation, f"{result.story}\n{result.violation}"
    assert [job.starts for job in worlds[0].auditor.jobs.values()] == [2]


def test_a_start_is_counted_if_its_host_is_silent_for_the_whole_lease():
    def story(world):
        start_unreported(world, lease_s=10)
        world.run_for(30)
        world.cuts.clear()
        world.unblock()

    assert_two_starts(story)


def test_a_start_is_counted_if_its_host_stops_before_it_can_report():
    def story(world):
        host = start_unreported(world, lease_s=600)
        host.master.order(StopMode.FAST)
        wait_for(world, lambda: not host.processes)
        host.halt(is_silent=True)
        world.cuts.clear()
        host.boot()
        world.unblock()

    assert_two_starts(story)
