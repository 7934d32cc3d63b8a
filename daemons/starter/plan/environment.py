"""Builds a job's environment from our defaults, the job's own variables and those that we force."""

from __future__ import annotations

import math
import sysconfig
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from pybatchd.common.base import paths
from pybatchd.common.base.path_map import PathMap, translate
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.environment import job_environment
from pybatchd.common.job.gpus import GPUS, choose_gpus, cuda_name
from pybatchd.common.job.match_macros import SCRATCH_DIR_MARKER
from pybatchd.common.job.nodes import is_parallel
from pybatchd.common.job.resources import STANDARD_RESOURCES, resource_names
from pybatchd.common.platform.spawn import DEFAULT_PATH
from pybatchd.common.pool.home import HOME_VARIABLE, OWNER_VARIABLE
from pybatchd.daemons.starter.run_spec import RunSpec

JOB_AD = ".job.ad"
MACHINE_AD = ".machine.ad"
VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
# NVIDIA's container toolkit reads this variable.
NVIDIA_DEVICES = "NVIDIA_VISIBLE_DEVICES"
# CUDA stops reading the list at the first index that names no device.
NO_GPU = "-1"
_ADDED_NAMES_VARIABLE = "PYBATCHD_ADDED"
_TEMPORARY = ("TMPDIR", "TMP", "TEMP")
# Jobs that run Apptainer themselves would otherwise race for one cache in a shared home folder.
_CACHES = ("APPTAINER_CACHEDIR", "SINGULARITY_CACHEDIR")
_COMMANDS_FOLDER = sysconfig.get_path("scripts")
_NEVER_INHERITED = ("_CONDOR_", "_PYBATCHD_", "PYBATCHD_", VISIBLE_GPUS)
_THREAD_COUNTS = (
    "CUBACORES",
    "GOMAXPROCS",
    "JULIA_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OMP_THREAD_LIMIT",
    "OPENBLAS_NUM_THREADS",
    "PYTHON_CPU_COUNT",
    "RAYON_NUM_THREADS",
    "ROOT_MAX_THREADS",
    "TF_LOOP_PARALLEL_ITERATIONS",
    "TF_NUM_THREADS",
)


class HostEnvironment(NamedTuple):
    """The facts about the execute host that go into a job's paths and environment."""

    pool_home: str
    # This is empty if the account has no home folder that it may write in.
    user_home: str
    # This is set only in a system pool.
    owner: str = ""
    path_map: PathMap = ()
    # The variables of the starter's own environment that jobs in slots inherit.
    inherited: Mapping[str, str] = {}

    def local(self, path: str) -> str:
        """Return this host's form of a path from the submit host, by PATH_MAP."""
        return translate(path, self.path_map, to_windows=paths.is_windows(self.pool_home))


class JobFolders(NamedTuple):
    """A job's working and scratch folders, as it sees them. In a sandbox they are usually the same."""

    folder: str
    scratch: str

    def fill_in(self, text: str) -> str:
        """Replace the schedd's marker for `$$(CondorScratchDir)` with the scratch folder."""
        return text.replace(SCRATCH_DIR_MARKER, self.scratch)


def inheritable(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not name.startswith(_NEVER_INHERITED)}


def make_environment(
    spec: RunSpec, folders: JobFolders, host: HostEnvironment, is_in_image: bool = False
) -> dict[str, str]:
    """Return the job's environment, or raise UserError. A job in an image gets none of the host's paths."""
    own = {name: folders.fill_in(value) for name, value in job_environment(spec.job).items()}
    if spec.transfer:
        # `getenv` may have copied folders of the submit host.
        own = {name: value for name, value in own.items() if name not in _TEMPORARY or _omits(spec, name)}
    if is_in_image:
        added = {"HOME": folders.scratch}
    else:
        added = {"PATH": DEFAULT_PATH, "HOME": host.user_home or folders.scratch}
        added.update(dict.fromkeys(_CACHES, folders.scratch), _CONDOR_BIN=_COMMANDS_FOLDER)
        if spec.slot is not None:
            added.update(host.inherited)
    added.update(_defaults(spec, folders))
    if "OmitEnvironment" in spec.job:
        added = {name: value for name, value in added.items() if not _omits(spec, name)}
    listing = " ".join([name for name in added if name not in own])
    return {**added, **own, _ADDED_NAMES_VARIABLE: listing, **_forced(spec, folders, host)}


def _omits(spec: RunSpec, name: str) -> bool:
    """Return whether the job's OmitEnvironment matches the variable's name."""
    patterns = spec.job.string("OmitEnvironment").upper().replace(",", " ").split()
    return any(fnmatchcase(name.upper(), pattern) for pattern in patterns)


def _defaults(spec: RunSpec, folders: JobFolders) -> dict[str, str]:
    """Return the variables that the job may override or omit."""
    # Scripts that adapt to HTCondor look for this value, and find the same variables here.
    variables = {"BATCH_SYSTEM": "HTCondor", **dict.fromkeys(_TEMPORARY, folders.scratch)}
    if spec.slot is not None:
        cpus = _usable_amount(spec, "Cpus", default=spec.slot.integer("Cpus"))
        variables.update(dict.fromkeys(_THREAD_COUNTS, str(max(cpus, 1))))
        if is_parallel(spec.job):
            # A node sees only its own GPUs, so its first is always number 0.
            variables["LOCAL_RANK"] = "0"
            # Gloo would use the address of the host's name, which on Debian is a loopback address.
            if interface := spec.job.string("NodeInterface"):
                variables["GLOO_SOCKET_IFNAME"] = interface
    return variables


def _usable_amount(spec: RunSpec, resource: str, default: int) -> int:
    """Return how much of a resource the job asked for. A static or reused slot may have more."""
    assert spec.slot is not None
    request = spec.job.number(f"Request{resource}", default, target=spec.slot)
    return math.ceil(min(request, spec.slot.integer(resource))) if request > 0 else 0


def _forced(spec: RunSpec, folders: JobFolders, host: HostEnvironment) -> dict[str, str]:
    """Return the variables that the job cannot override."""
    folder, scratch = folders
    separator = "/" if scratch.startswith("/") else "\\"
    variables = {
        "PWD": folder,
        "_CONDOR_JOB_IWD": folder,
        "_CONDOR_SCRATCH_DIR": scratch,
        "_CONDOR_JOB_AD": f"{scratch}{separator}{JOB_AD}",
        "_CONDOR_MACHINE_AD": f"{scratch}{separator}{MACHINE_AD}",
        # HTCondor lists the job's earlier processes here, and a job's first process has none.
        "_CONDOR_JOB_PIDS": "",
    }
    if spec.slot is None:
        variables.update({HOME_VARIABLE: host.pool_home, "CONDOR_ID": spec.job_id})
        if host.owner:
            variables[OWNER_VARIABLE] = host.owner
    else:
        variables.update(_slot_variables(spec) | _node_variables(spec.job))
    return variables


def _slot_variables(spec: RunSpec) -> dict[str, str]:
    slot = spec.slot
    assert slot is not None
    variables = {"_CONDOR_SLOT": slot.string("Name").partition("@")[0]}
    for resource in resource_names(slot)[len(STANDARD_RESOURCES) :]:
        assigned = slot.string(f"Assigned{resource}")
        if resource == GPUS:
            devices = choose_gpus(spec.job, slot, _usable_amount(spec, GPUS, default=0))
            assigned = ",".join(device.string("Id") for device in devices)
            variables[VISIBLE_GPUS] = ",".join(map(cuda_name, devices)) or NO_GPU
            variables[NVIDIA_DEVICES] = variables[VISIBLE_GPUS] if devices else "none"
        if assigned:
            variables[f"_CONDOR_Assigned{resource}"] = assigned
    return variables


def _node_variables(job: ClassAd) -> dict[str, str]:
    """Return the variables by which nodes find each other. `getenv` may have copied another job's."""
    if not is_parallel(job):
        return {}
    node, count = str(job.integer("Node")), str(job.integer("MaxHosts"))
    return {
        "_CONDOR_PROCNO": node,
        "_CONDOR_NPROCS": count,
        "RANK": node,
        "WORLD_SIZE": count,
        "MASTER_ADDR": job.string("MasterAddr"),
        "MASTER_PORT": str(job.integer("MasterPort")),
    }
