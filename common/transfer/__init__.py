"""The parts of file transfer that the starter, the shadow and the commands share."""
