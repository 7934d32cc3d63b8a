"""No job outlives its starter here, so nothing is recorded."""

from pybatchd.common.pool.home import Home


class RecoveryRecords:
    def __init__(self, home: Home) -> None:
        self.pool_name = home.path.name
