"""The templates of the systemd units, installed as `pybatchd.units`."""
