"""Runs a job in a container image, with Apptainer, Podman or Docker."""
