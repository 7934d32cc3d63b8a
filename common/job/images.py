"""The container image that a job names, and which machines can run it."""

from __future__ import annotations

from enum import Enum

from pybatchd.common.classad import ClassAd

DOCKER_SCHEME = "docker://"
# The container runtime downloads images with these schemes itself.
REGISTRY_SCHEMES = (DOCKER_SCHEME, "oras://", "library://")


class ImageKind(Enum):
    """A kind of image. Its value is the attribute of the machines that can run it."""

    DOCKER_UNIVERSE = "HasDocker"
    DOCKER_URL = "HasDockerURL"
    SIF = "HasSIF"
    FOLDER = "HasSandboxImage"


def image_kind(job: ClassAd) -> ImageKind | None:
    if "DockerImage" in job and job.string("DockerImage"):
        return ImageKind.DOCKER_UNIVERSE if job.boolean("WantDocker") else ImageKind.DOCKER_URL
    image = job.string("ContainerImage") if "ContainerImage" in job else ""
    if not image:
        return None
    if image.startswith(DOCKER_SCHEME):
        return ImageKind.DOCKER_URL
    is_sif = image.startswith(REGISTRY_SCHEMES) or image.lower().endswith(".sif")
    return ImageKind.SIF if is_sif else ImageKind.FOLDER
