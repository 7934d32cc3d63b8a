"""No job outlives its starter here, so nothing is recorded."""

from pybatchd.common.home import Home


class Ledger:
    def __init__(self, home: Home) -> None:
        self.pool_name = home.path.name
