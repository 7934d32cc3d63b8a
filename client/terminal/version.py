"""What pyversion and every command's -version print."""

from pybatchd.common.pool.version import condor_platform, condor_version


def version_lines() -> str:
    return f"{condor_version()}\n{condor_platform()}"
