"""The attributes of a slot's ad that say what the machine is and what it can do."""

from __future__ import annotations

from pybatchd.common.classad import Attribute
from pybatchd.common.config import Config
from pybatchd.common.job.files import URL_SCHEMES
from pybatchd.common.platform import host
from pybatchd.common.platform.processor import processor_attributes
from pybatchd.common.pool.control.desktop import reads_idle_time
from pybatchd.common.pool.version import condor_platform, condor_version

_FROM_SETTINGS = {
    "OpSys": "OPSYS",
    "Arch": "ARCH",
    "FileSystemDomain": "FILESYSTEM_DOMAIN",
    "UidDomain": "UID_DOMAIN",
}
_CAPABILITIES: dict[str, Attribute] = {
    "HasFileTransfer": True,
    "HasFileTransferPluginMethods": ",".join(URL_SCHEMES),
    "HasJobDeferral": True,
    "HasJobTransferPlugins": True,
    "HasReconnect": True,
    "HasSelfCheckpointTransfers": True,
    **dict.fromkeys(("HasIOProxy", "HasMPI", "HasSshd", "HasVM", "CanHibernate"), False),
}


def describe_machine(config: Config) -> dict[str, Attribute]:
    return {
        **{attribute: config.text(name) or "" for attribute, name in _FROM_SETTINGS.items()},
        **{name: _configured(config, name, found) for name, found in host.os_attributes().items()},
        **{f"Utsname{name}": value for name, value in host.utsname().items()},
        **processor_attributes(),
        **_CAPABILITIES,
        "CondorVersion": condor_version(),
        "CondorPlatform": condor_platform(),
        "DetectedCpus": host.detected_cpus(),
        "DetectedMemory": host.detected_memory_mb(),
        "IsDesktop": reads_idle_time(config) or bool(config.words("WORKSTATION_USERS")),
        "TargetType": "Job",
        # Seconds until the startd means to exit. A site whose hosts are lent can set it through STARTD_ATTRS.
        "TimeToLive": 2**31 - 1,
    }


def _configured(config: Config, name: str, found: str | int) -> str | int:
    """Return the configured value, or else the detected one. A site may name Rocky as RedHat, say."""
    text = config.text(name) or str(found)
    return int(text) if isinstance(found, int) and text.isdecimal() else text
