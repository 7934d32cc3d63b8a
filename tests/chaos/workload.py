"""The users' side: clusters, DAGs and parallel jobs, submitted while the faults go on."""

import random
from pathlib import Path
from typing import NamedTuple

INPUT = "the-input"
_CLUSTER_JOBS = 200
_LEAST_CLUSTERS = 8
_LAYER_NODES = 4
_PARALLEL_NODES = 5
_CLUSTERS_PER_PARALLEL_JOB = 4
# Most jobs end at once, and so run in bundles. The others are there to be running when a fault strikes.
_SECONDS = {0: 95, 0.2: 3.5, 1: 1.2, 4: 0.3}
_DESCRIPTION = """
    executable = {script}
    arguments = {record} $(name) $(seconds) {codes}
    +ChaosName = "$(name)"
    log = jobs.log
"""
_IN_PLACE = """
    should_transfer_files = NO
"""
_IN_SANDBOX = """
    should_transfer_files = YES
    transfer_input_files = input.txt
    transfer_output_files = $(name).result
    output = $(name).stdout
"""
_PARALLEL = """
    universe = parallel
    machine_count = {size}
    +ParallelShutdownPolicy = "WAIT_FOR_ALL"
    name = {name}-$(Node)
    seconds = 1
"""


class Order(NamedTuple):
    """What a user wants run."""

    size: int
    is_dag: bool
    seed: float
    # If so, the size counts the nodes of one job.
    is_parallel: bool = False


class Submission(NamedTuple):
    """One try at an order. If not acknowledged, it may still have been queued, but only whole."""

    name: str
    host: str
    # Each job's name, with those of its parents.
    parents: dict[str, list[str]]
    is_dag: bool
    is_acknowledged: bool
    is_in_place: bool = False
    is_parallel: bool = False


def orders(chance, options):
    size = max(1, min(_CLUSTER_JOBS, options.jobs // _LEAST_CLUSTERS))
    sizes = [min(size, options.jobs - done) for done in range(0, options.jobs, size)]
    found = [Order(each, False, chance.random()) for each in sizes]
    # Evenly spread from the start, so that there is mostly a manager to strike.
    for number in reversed(range(options.dags)):
        found.insert(number * len(sizes) // options.dags, Order(options.nodes, True, chance.random()))
    nodes = min(_PARALLEL_NODES, options.slots * options.execute_hosts)
    for _ in range(len(sizes) // _CLUSTERS_PER_PARALLEL_JOB):
        found.insert(chance.randrange(len(found)), Order(nodes, False, chance.random(), is_parallel=True))
    return found


def submit(order, name, host, record):
    """The files lie in a folder of that name on the host's disk, which may be full."""
    chance = random.Random(order.seed)
    names = [f"{name}-{number}" for number in range(order.size)]
    seconds = dict(zip(names, chance.choices(list(_SECONDS), _SECONDS.values(), k=order.size), strict=True))
    parents = _layers(chance, names) if order.is_dag else {each: [] for each in names}
    script, codes = Path(__file__).with_name("job.sh"), 1 if order.is_dag or order.is_parallel else 100
    description = _DESCRIPTION.format(script=script, record=record, codes=codes)
    is_in_place = not (order.is_dag or order.is_parallel) and chance.random() < 0.5
    description += _IN_PLACE if is_in_place else _IN_SANDBOX
    description += _PARALLEL.format(name=name, size=order.size) * order.is_parallel
    submission = Submission(name, host.name, parents, order.is_dag, False, is_in_place, order.is_parallel)
    try:
        host.write(f"{name}/input.txt", f"{INPUT}\n")
        host.write(f"{name}/items", "".join(f"{each} {seconds[each]}\n" for each in names))
        queue = "queue" if order.is_dag or order.is_parallel else f"queue name, seconds from {name}/items"
        path = host.write(
            f"{name}/job.sub", f"{description}    initialdir = {host.work / name}\n    {queue}\n"
        )
        if order.is_dag:
            path = host.write(f"{name}/flow.dag", _dag(name, path, parents, seconds))
    except OSError:
        return submission
    result = host.run("pysubmit_dag" if order.is_dag else "pysubmit", path, status=None)
    if result.returncode:
        print(f"{name} on {host.name} was refused: {' '.join(result.stderr.split())}", flush=True)
    return submission._replace(is_acknowledged=not result.returncode)


def _layers(chance, names):
    parents = {}
    for number, name in enumerate(names):
        first = number - number % _LAYER_NODES
        above = names[max(0, first - _LAYER_NODES) : first]
        parents[name] = chance.sample(above, chance.randint(1, len(above))) if above else []
    return parents


def _dag(name, description, parents, seconds):
    lines = [f'SET_JOB_ATTR ChaosDag = "{name}"']
    for number, node in enumerate(parents):
        lines += [f"JOB {node} {description}", f'VARS {node} name="{node}" seconds="{seconds[node]}"']
        if number % 5 == 0:
            lines.append(f"SCRIPT POST {node} /usr/bin/test $RETURN = 0")
        if parents[node]:
            lines.append(f"PARENT {' '.join(parents[node])} CHILD {node}")
    return "\n".join(lines) + "\n"
