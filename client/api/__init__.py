"""The Python API. Only the names that `pybatchd` itself exports are public."""
