"""Two-way matches of the ads that a real pool makes, beside HTCondor's own library."""

import importlib
import importlib.util
import itertools

from benchmarks.measuring import Row, in_turn, not_installed, running_pool, seconds

from pybatchd.common.classad import ClassAd, matches, unparse
from pybatchd.common.protocol.messages.collector import QueryAds
from pybatchd.rpc.connect import connect

_JOBS = (
    "",
    "request_memory = 2G\nrequest_cpus = 2\nrequest_disk = 1G",
    "request_memory = 512\ntransfer_input_files = job.sub\nshould_transfer_files = YES",
    'requirements = Department == "physics" && TARGET.KFlops > 1000 && Machine != "old"\n+Project = "sky"',
    "request_memory = 900G",
    "request_memory = ifThenElse(MemoryUsage =!= undefined, MemoryUsage, (ImageSize + 1023) / 1024)\n"
    "request_disk = DiskUsage",
)
# The default, a desktop, a group's own server, and a slot that checks each request as HTCondor's do.
_START_POLICIES = (
    "true",
    "KeyboardIdle > 15 * 60 && ((LoadAvg - CondorLoadAvg) <= 0.3 || "
    '(State != "Unclaimed" && State != "Owner"))',
    'TARGET.Project =?= "sky" || (TARGET.RequestCpus <= 2 && TARGET.JobUniverse == 5)',
    "KeyboardIdle > 900 && LoadAvg < 0.3 && MY.Cpus > 0 && TARGET.RequestCpus <= MY.Cpus && MY.Memory > 0 && "
    "TARGET.RequestMemory <= MY.Memory && MY.Disk > 0 && TARGET.RequestDisk <= MY.Disk",
)
_QUIET_MACHINE = {"KeyboardIdle": 5000, "LoadAvg": 0.1, "Department": "physics", "KFlops": 1_500_000}


def real_ads():
    jobs, slots = [], []
    for number, start in enumerate(_START_POLICIES):
        with running_pool(f"START = {start}\nIS_OWNER = false") as pool:
            with connect(pool.home, "collector") as collector:
                slots += [
                    ClassAd(ad.flat() | _QUIET_MACHINE) for ad in collector.ask(QueryAds("Machine")).ads
                ]
            if number == 0:
                for lines in _JOBS:
                    pool.submit(f"executable = /bin/true\nhold = true\n{lines}\nqueue")
                jobs = pool.queue()
    assert (len(jobs), len(slots)) == (len(_JOBS), len(_START_POLICIES))
    return jobs, slots


def matching(options):
    work = "Two-way matches of real job and slot ads"
    if not importlib.util.find_spec("htcondor2"):
        yield not_installed(work, "classad2")
        return
    importlib.import_module("htcondor2")
    their_ad = importlib.import_module("classad2").ClassAd
    pairs = list(itertools.product(*real_ads()))
    their_pairs = [(their_ad(unparse(job)), their_ad(unparse(slot))) for job, slot in pairs]
    answers = [matches(*pair) for pair in pairs]
    assert answers == [job.symmetricMatch(slot) for job, slot in their_pairs]
    assert len(set(answers)) == 2

    def rate(match, pairs):
        many = pairs * options.scaled(60_000 // len(pairs))
        return len(many) / seconds(lambda: sum(itertools.starmap(match, many)))

    def compare(part):
        rates = in_turn(
            lambda: rate(matches, pairs[part]),
            lambda: rate(their_ad.symmetricMatch, their_pairs[part]),
            options.rounds,
        )
        return (
            rates,
            f"{rates} times `classad2`'s rate: {rates.ours:,.0f} against {rates.reference:,.0f} a second",
        )

    rates, result = compare(slice(None))
    costliest = compare(slice(-1, None))[0]
    yield Row(work, f"{result}; {costliest.median:.1f} for the costliest pair", "3", rates.median >= 3)
