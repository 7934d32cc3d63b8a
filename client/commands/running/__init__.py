"""The parts of pyrun."""
