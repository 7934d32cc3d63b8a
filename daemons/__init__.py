"""One package a daemon, and the runtime that they share."""
