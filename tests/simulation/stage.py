"""Scripted scenarios, in a pool that has no random faults."""

from pybatchd.common.protocol.messages.queue import Action, Submitted
from simulation import journal, users
from simulation.configs import read_settings
from simulation.pool import build

JOB = {"JobUniverse": 5, "Requirements": True, "RequestCpus": 1, "RequestMemory": 64, "SimSeconds": 60}


def calm_pool(world, submit_hosts=1, execute_hosts=2, lease_s=10, is_system_pool=False):
    roles = {f"submit{number}": ["schedd"] for number in range(submit_hosts)}
    roles |= {f"execute{number}": ["startd"] for number in range(execute_hosts)}
    world.is_stormy = False
    build(world, roles, is_system_pool)
    world.compares_clocks = False
    for host in world.submit_hosts:
        host.history_jobs = 1000
        host.settings["schedd"] = read_settings("schedd", f"JOB_DEFAULT_LEASE_DURATION = {lease_s}")
    for host in world.execute_hosts:
        host.cpus = 1
        host.settings["startd"] = read_settings("startd", "NUM_CPUS = 1; MEMORY = 1024")
    world.run_for(5)


def submit(host, size=1, **attributes):
    users.run_command(host, "alice", "schedd", users.submit(host, "alice", JOB | attributes, size))


def wait_for(world, condition):
    while not (found := condition()):
        assert world.time < 300
        world.run_for(0.0001 if world.time < 6 else 0.1)
    return found


def host_of_first_run(world):
    job = wait_for(world, lambda: next(iter(world.auditor.jobs.values()), None))
    return wait_for(world, lambda: job.processes)[0].starter.host


def late_answer_then_silence(world):
    """A lease's renewal is answered, the answer takes 30 s, and no further request gets through."""
    calm_pool(world, lease_s=60)
    (schedd,) = world.submit_hosts
    submit(schedd, SimSeconds=150)
    host = host_of_first_run(world)
    world.cuts[schedd, host] += 1
    world.run_for(21)
    world.cuts[host, schedd] += 1
    world.run_for(30)
    world.cuts[schedd, host] -= 1
    world.unblock()
    world.run_for(70)
    world.cuts.clear()
    world.unblock()


def power_loss_under_a_last_job(world):
    """The journal is lost and the job runs again elsewhere, so nothing ever asks for its starter there."""
    calm_pool(world, is_system_pool=True)
    submit(world.submit_hosts[0], ShouldTransferFiles="YES")
    host = host_of_first_run(world)
    host.halt(is_silent=True)
    journal.remove(host, "starter@alice@lab")
    wait_for(world, lambda: world.counts["runs"] == 2)
    host.boot()


def shadow_killed_behind_on_its_log(world):
    """The shadow has written one event and waits to sync it. Its next write hangs, and then it is killed."""
    calm_pool(world)
    (host,) = world.submit_hosts
    shadow = host.processes["shadow"]
    submit(host, JobUniverse=12, SimSeconds=0.1)
    wait_for(world, lambda: "executing" in host.disk.read("/home/alice/job.log"))
    shadow._write = lambda *arguments: None
    world.run_for(3)
    shadow.die()


def submit_unanswered(world, host):
    """The schedd commits a job, and the command is left waiting for its answer."""
    schedd = host.processes["schedd"]
    send, asker = schedd.send, []
    schedd.send = lambda peer, message: (
        asker.append(peer) if isinstance(message, Submitted) and not asker else send(peer, message)
    )
    submit(host, SimSeconds=1)
    wait_for(world, lambda: asker)


def schedd_killed_before_its_answer(world):
    calm_pool(world)
    (host,) = world.submit_hosts
    submit_unanswered(world, host)
    host.processes["schedd"].die()


def start_burst(world):
    """Submit many tiny jobs, and run the pool until some have run in a bundle. Return the two hosts."""
    world.is_fast = True
    calm_pool(world, execute_hosts=1)
    submit(world.submit_hosts[0], 30, SimSeconds=0.01)
    while world.counts["bundled"] < 3 and world.time < 60:
        world.run_for(0.003)
    return *world.submit_hosts, *world.execute_hosts


def burst(world):
    start_burst(world)


def starter_killed_during_a_bundle(world):
    _, host = start_burst(world)
    host.processes["starter"].die()


def hold_during_a_bundle(world):
    host, _ = start_burst(world)
    users.run_command(host, "alice", "schedd", users.act(world, _last_bundled_job(world), "1", [Action.HOLD]))


def edit_during_a_bundle(world):
    host, _ = start_burst(world)
    users.run_command(host, "alice", "schedd", users.edit(world, _last_bundled_job(world), "1"))


def _last_bundled_job(world):
    return [job for job in world.auditor.jobs.values() if job.run or job.has_left][-1]


def schedd_and_negotiator_killed_while_a_licence_is_held(world):
    """A second job wants the pool's only licence, and another machine is free for it."""
    calm_pool(world, lease_s=600)
    (host,) = world.submit_hosts
    submit(host, 2, ConcurrencyLimits="licence")
    host_of_first_run(world)
    host.processes["schedd"].die()
    world.hosts[0].processes["negotiator"].die()


def one_node_cannot_be_reached(world):
    """A parallel job has both of its claims, and then nothing reaches one of the hosts for a while."""
    calm_pool(world, lease_s=60)
    (schedd,), host = world.submit_hosts, world.execute_hosts[1]
    world.cuts[schedd, host] += 1
    submit(schedd, **users.parallel_attributes([{}, {}]))
    world.run_for(20)
    world.cuts.clear()
    world.unblock()


def two_parallel_jobs_from_two_submit_hosts(world):
    """Each job needs the whole pool, and the negotiator hears of both in one round."""
    calm_pool(world, submit_hosts=2)
    negotiator = world.hosts[0].processes["negotiator"]
    job = JOB | users.parallel_attributes([{}, {}]) | {"SimSeconds": 5}
    negotiator.is_paused = True
    for host, account in zip(world.submit_hosts, users.ACCOUNTS, strict=False):
        users.run_command(host, account, "schedd", users.submit(host, account, job, 1))
    world.run_for(5)
    negotiator.is_paused = False
    world.unblock()


def capped_cluster_and_its_followers(world):
    """While a cluster runs under max_running, one job waits for it, and a rerun of its last job is tried."""
    calm_pool(world)
    (host,) = world.submit_hosts
    submit(host, 3, SimSeconds=5, JobMaxRunning=1)
    host_of_first_run(world)
    submit(host, SimSeconds=1, JobAfter="1")
    submit(host, SimSeconds=1, RerunOfCluster=1, RerunOfProc=2)
