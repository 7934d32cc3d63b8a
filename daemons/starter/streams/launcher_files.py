"""The files and variables with which a plain `mpirun` on node 0 starts ranks in all of a job's nodes.

Open MPI and MPICH's Hydra both call an ssh-like program for each host in a host file. Ours is a script that
runs `commands/running/node_launcher.py`. Node 0 goes by a made-up name too, so that its ranks also run under
a launcher, which kills them if `mpirun` dies.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import sys
from pathlib import Path

from pybatchd.common.base import paths
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.nodes import node_number
from pybatchd.common.job.streams import launcher_ticket, node_host_address, node_host_name
from pybatchd.common.pool.home import Home
from pybatchd.common.protocol.messages.streams import RunCommand
from pybatchd.common.transfer.errors import HoldError
from pybatchd.daemons.starter.plan.environment import JobFolders
from pybatchd.daemons.starter.plan.launch_plan import LaunchPlan
from pybatchd.daemons.starter.run_spec import RunSpec

_OPEN_MPI = {
    "plm": "rsh",
    # Only node 0 can start commands, and every daemon talks to mpirun directly.
    "plm_rsh_no_tree_spawn": "1",
    "routed": "direct",
    # The daemons must stay below their launchers, and no name server knows the nodes' names.
    "orte_leave_session_attached": "1",
    "if_base_do_not_resolve": "1",
    # Each node's daemon would bind its ranks to the host's first cores, which other slots share.
    "hwloc_base_binding_policy": "none",
}
# Open MPI starts a rank in node 0's folder if that exists on its host, and in HOME otherwise.
_RANK_SCRIPT = """#!/bin/sh
[ "$PYBATCHD_FIRST_FOLDER" -ef . ] && cd "$HOME"
HOME=$PYBATCHD_OWN_HOME exec "$@"
"""


class LauncherFiles:
    """One node's files, in a temporary folder of its run."""

    def __init__(self, spec: RunSpec, folder: str) -> None:
        if paths.is_windows(folder):
            reason = "`parallel_start = first` needs Linux. Remove that line, or require Linux hosts."
            raise HoldError(HoldCode.FAILED_TO_CREATE_PROCESS, 0, reason)
        self._spec = spec
        self._folder = folder
        self._descriptor = os.open(folder, os.O_RDONLY)
        # Open MPI splits paths at spaces, commas and colons. This name for the folder has none of them.
        self._plain_name = f"/proc/{os.getpid()}/fd/{self._descriptor}"

    def close(self) -> None:
        os.close(self._descriptor)

    def write(self, plan: LaunchPlan, home: Home) -> LaunchPlan:
        """Write this node's files, and return the plan with the variables that name them. It blocks."""
        spec = self._spec

        def write(name: str, text: str) -> str:
            path = Path(self._folder, name)
            path.write_text(text, encoding="utf-8", errors="surrogateescape")
            path.chmod(0o700)
            return f"{self._plain_name}/{name}"

        write("rank", _RANK_SCRIPT)
        if node_number(spec.job):
            return plan
        sizes = list(enumerate(spec.job.string("NodeCpus").split(",")))
        hosts = "".join(f"{node_host_name(node)} slots={cpus}\n" for node, cpus in sizes)
        hydra_hosts = "".join(f"{node_host_address(node)}:{cpus}\n" for node, cpus in sizes)
        command = [
            sys.executable,
            "-I",
            "-m",
            "pybatchd.commands.running.node_launcher",
            f"{self._folder}/job.json",
        ]
        launcher = write("launcher", f'#!/bin/sh\nexec {shlex.join(command)} "$PPID" "$@"\n')
        ours = {
            **{f"OMPI_MCA_{name}": value for name, value in _OPEN_MPI.items()},
            # Each daemon insists on finding one of these programs, although only mpirun calls it.
            "OMPI_MCA_plm_rsh_agent": f"{launcher}:/bin/false",
            "OMPI_MCA_orte_default_hostfile": write("hosts", hosts),
            "HYDRA_LAUNCHER": "rsh",
            "HYDRA_LAUNCHER_EXEC": launcher,
            "HYDRA_HOST_FILE": write("hydra_hosts", hydra_hosts),
            # Otherwise Hydra tells each rank that the made-up address is its own.
            "HYDRA_HOSTNAME_PROPAGATION": "0",
            # Hydra would give every rank node 0's variables, such as its GPUs.
            "HYDRA_ENV": "none",
        }
        if spec.transfer:
            # Hydra would also start every rank in node 0's sandbox. This path is each daemon's own folder.
            ours["HYDRA_CONFIG_FILE"] = write("hydra.conf", "-wdir /proc/self/cwd\n")
        environment = plan.environment | ours
        job = {
            "home": str(home.path),
            "schedd": spec.job.string("GlobalJobId").partition("#")[0],
            "job": spec.job_id,
            "run": spec.run,
            "ticket": launcher_ticket(spec.ticket),
            "scratch": plan.scratch,
            "environment": environment,
        }
        write("job.json", json.dumps(job))
        return plan._replace(environment=environment)

    def environment_for(self, request: RunCommand, plan: LaunchPlan) -> dict[str, str]:
        """Return the environment of a command that a launcher starts. Its PWD says where to start."""
        fill_in = JobFolders(plan.start_in, plan.scratch).fill_in
        own = plan.environment | {name: fill_in(value) for name, value in request.environment.items()}
        # The ranks of two nodes on one host would otherwise choose the same names for their shared memory.
        defaults = {"OMPI_MCA_btl_vader_backing_directory": self._folder}
        if interface := self._spec.job.string("NodeInterface"):
            defaults["OMPI_MCA_btl_tcp_if_include"] = interface
        if re.search(r"\borted\b", request.line):
            own |= {
                "OMPI_MCA_orte_fork_agent": f"{self._plain_name}/rank",
                "PYBATCHD_OWN_HOME": own.get("HOME", ""),
                "HOME": own["PWD"],
            }
        return defaults | own
