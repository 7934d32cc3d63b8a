import sys

from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.daemon import run_daemon
from pybatchd.daemons.shadow.shell import serve

sys.exit(run_daemon(Role.SHADOW, serve))
