"""pybatchd, a batch scheduler. Every command and daemon passes through here, so it imports nothing."""

__version__ = "0.1.0"
