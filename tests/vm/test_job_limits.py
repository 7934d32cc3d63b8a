"""Memory limits and CPU shares under cgroup v2, in a system pool and in an ordinary user's personal pool."""

import time
from pathlib import Path

import psutil
import pytest

from support.vm_user import PYTHON, User, cgroup_of, shell
from support.waiting import wait_until

HELD, COMPLETED = 5, 4
SETTINGS = "NUM_CPUS = 2\nMEMORY = 2000\nCONTAINER_RUNTIMES =\nSTARTER_MIN_FREE_MEMORY = 0\n"
SPIN = "while :; do :; done"


class Site:
    """`user` and `neighbour` are different accounts in a system pool, and the same in a personal one."""

    def __init__(self, user, neighbour, config_folder, administer):
        self.user, self.neighbour, self.administer = user, neighbour, administer
        self._config_file = Path(config_folder, "50-test.conf")

    def configure(self, text):
        self._config_file.write_text(SETTINGS + text, encoding="utf-8")

    def remove_all_jobs(self):
        self.administer("pyrm -all || true")


@pytest.fixture(scope="module")
def swap():
    shell("modprobe zram; echo 1G > /sys/block/zram0/disksize; mkswap /dev/zram0; swapon /dev/zram0")


@pytest.fixture(scope="module", params=[pytest.param("personal", marks=pytest.mark.slow), "system"])
def running_site(request, swap):
    if request.param == "system":
        site = Site(User("ann"), User("bob"), "/etc/pybatchd", shell)
        shell("pymaster install --no-start")
        site.configure("")
        shell("pymaster start")
        yield site
        shell("pymaster uninstall --purge")
        assert "pybatchd" not in shell("find /sys/fs/cgroup /etc/systemd /run/systemd/system.control")
    else:
        user = User("cid")
        site = Site(user, user, user.use_personal_pool() / "config.d", user.run)
        site.configure("")
        # Every test then runs after the logout, and without lingering.
        user.log_in_and_run("pymaster start")
        yield site
        user.run("pymaster stop --fast")
        wait_until(lambda: "pybatchd" not in shell("find /sys/fs/cgroup"), "the scopes to go")


@pytest.fixture
def site(running_site):
    yield running_site
    running_site.remove_all_jobs()


def python(code):
    return f'exec {PYTHON} -S -c "{code}"'


def start_sleeper(user, name, lines=""):
    (user.folder / name).unlink(missing_ok=True)
    cluster = user.submit(f"echo $$ > {name}; exec sleep 3600", lines)
    return cluster, psutil.Process(int(user.wait_for_file(name)))


def test_the_kernel_kills_a_job_that_exceeds_its_request_and_nothing_else(site):
    _, bystander = start_sleeper(site.user, "bystander")
    hog = site.user.submit(f"({python('bytes(1) * (200 << 20)')}); touch went-on", "request_memory = 50")

    ad = site.user.outcome(hog)

    assert (ad["JobStatus"], ad["MemoryUsage"]) == (HELD, 50) and "request of 50 MB" in ad["HoldReason"]
    assert not (site.user.folder / "went-on").exists()
    assert bystander.is_running()


def test_shared_memory_counts_against_the_request(site):
    job = site.user.submit("head -c 100M /dev/zero > /dev/shm/large", "request_memory = 50")
    assert site.user.outcome(job)["JobStatus"] == HELD
    shell("rm /dev/shm/large")


@pytest.mark.slow
def test_pages_of_files_are_not_memory(site):
    read = "import mmap; f = open('big'); sum(mmap.mmap(f.fileno(), 0, prot=1)[::4096])"
    job = site.user.submit(f"head -c 150M /dev/zero > big; ({python(read)}); rm big", "request_memory = 50")
    ad = site.user.outcome(job)
    assert (ad["JobStatus"], ad["ExitCode"]) == (COMPLETED, 0) and ad["MemoryUsage"] < 25


@pytest.mark.slow
@pytest.mark.parametrize("request_line", ["", "request_memory = 500"])
def test_a_peak_between_two_samples_is_reported(site, request_line):
    script = "sleep 4; head -c 100M /dev/zero > /dev/shm/brief; rm /dev/shm/brief"
    assert 98 <= site.user.outcome(site.user.submit(script, request_line))["MemoryUsage"] <= 110


def test_a_child_that_is_forked_at_once_is_born_in_the_cgroup_of_its_job(site):
    start_sleeper(site.user, "bystander")
    # A static program starts quickly even under emulation.
    script = "(setsid env -i busybox sleep 3601 &); cat /proc/self/cgroup > inside"
    site.user.outcome(site.user.submit("", f"executable = /bin/busybox\narguments = \"sh -c '{script}'\""))
    assert "/job-" in site.user.wait_for_file("inside")
    assert not [each for each in psutil.process_iter() if each.cmdline()[-1:] == ["3601"]]


def cpu_rates(*processes):
    """Return the cores that each process and its children use over a few seconds."""

    def used():
        trees = ([process, *process.children()] for process in processes)
        return [sum(sum(each.cpu_times()[:2]) for each in tree) for tree in trees]

    before, began = used(), time.monotonic()
    time.sleep(8)
    return [(new - old) / (time.monotonic() - began) for old, new in zip(before, used(), strict=True)]


@pytest.mark.slow
def test_a_job_keeps_its_core_beside_one_that_starts_eight_processes(site):
    site.neighbour.submit(f"for i in $(seq 8); do setsid sh -c '{SPIN}' & done; echo $$ > greedy; wait")
    site.user.submit(f"echo $$ > modest; {SPIN}")
    pids = site.user.wait_for_file("modest"), site.neighbour.wait_for_file("greedy")
    modest, greedy = cpu_rates(*(psutil.Process(int(pid)) for pid in pids))
    weights = shell("grep -r --include=cpu.weight . /sys/fs/cgroup | grep pybatchd")
    print(f"the modest job got {modest:.2f} cores, and the greedy one {greedy:.2f}\n{weights}")
    # Under emulation the daemons take much of the two cores, so the measure is what they leave to jobs.
    assert modest > 0.8 * (modest + greedy) / 2


@pytest.mark.slow
def test_jobs_get_cores_of_their_own_and_yield_to_the_desktop(site):
    site.configure("ASSIGN_CPU_AFFINITY = true\nJOB_RENICE_INCREMENT = 10")
    site.administer("pyreconfig")
    site.neighbour.submit(f"echo $$ > first; {SPIN}")
    site.user.submit(f"echo $$ > second; {SPIN}")
    jobs = [
        psutil.Process(int(each))
        for each in (site.neighbour.wait_for_file("first"), site.user.wait_for_file("second"))
    ]
    assert sorted(job.cpu_affinity() for job in jobs) == [[0], [1]]
    assert {(job.nice(), job.ionice().ioclass) for job in jobs} == {(10, psutil.IOPRIO_CLASS_IDLE)}

    # GNOME and KDE start each application as a unit of the user's systemd.
    shell(f"loginctl enable-linger {site.user.name}; systemctl start user@{site.user.uid}")
    application = f"systemd-run --user --unit=app taskset -c 0 sh -c 'echo $$$$ > app; {SPIN}'"
    site.user.log_in_and_run(application)
    rival = min(jobs, key=psutil.Process.cpu_affinity)
    rate, rivals_rate = cpu_rates(psutil.Process(int(site.user.wait_for_file("app"))), rival)
    site.user.log_in_and_run("systemctl --user stop app")
    shell(f"loginctl disable-linger {site.user.name}")
    site.configure("")
    site.administer("pyreconfig")
    print(f"the application got {rate:.2f} of its core, and the job {rivals_rate:.2f}")
    assert rate > 0.8 * (rate + rivals_rate)


@pytest.mark.slow
def test_the_cpu_time_of_children_that_nobody_waits_for_is_counted(site):
    code = """import os, signal, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for _ in range(10):
    if not os.fork():
        while time.process_time() < 0.3: pass
        os._exit(0)
    try: os.wait()
    except OSError: pass"""
    ad = site.user.outcome(site.user.submit(python(code)))
    assert 2.9 <= ad["RemoteUserCpu"] + ad["RemoteSysCpu"] < 5


def test_a_restart_keeps_running_jobs_and_later_jobs_run_once(site):
    _, survivor = start_sleeper(site.user, "survivor")
    site.user.outcome(site.user.submit("true"))
    if site.administer is shell:
        shell("systemctl restart pybatchd")
    else:
        site.user.log_in_and_run("pymaster restart")

    site.user.outcome(site.user.submit("echo ran >> runs; sleep 600 &"))
    cluster, process = start_sleeper(site.user, "suspended", "request_memory = 60")
    site.user.run(f"pysuspend {cluster}")

    cgroup = Path(f"/sys/fs/cgroup{cgroup_of(process.pid)}")
    wait_until(lambda: b"frozen 1" in (cgroup / "cgroup.events").read_bytes(), "the job to freeze")
    assert int((cgroup / "memory.max").read_bytes()) == 60 << 20
    assert site.user.wait_for_file("runs") == "ran" and survivor.is_running()


def test_a_job_keeps_its_shared_memory_when_its_owner_logs_out(site):
    site.user.submit("echo data > /dev/shm/$(id -un); echo 1 > ready; sleep 3600")
    site.user.wait_for_file("ready")
    site.user.log_in_and_run("true")
    if site.administer is shell:
        wait_until(lambda: not Path(f"/run/user/{site.user.uid}").exists(), "logind to forget the user")
        assert "jobs keep theirs" in shell("pymaster doctor || true")
    assert site.user.run("cat /dev/shm/$(id -un); rm /dev/shm/$(id -un)") == "data\n"
