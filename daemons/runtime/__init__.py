"""What all daemons share: start-up, logs, connections, and the events and effects of their cores."""
