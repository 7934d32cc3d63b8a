"""Registers the Windows service. On Linux this module is empty, because a unit file does that job."""

import sys

if sys.platform == "win32":
    from pybatchd.common.platform.windows.service.service_setup import (
        allow_logon,
        forget_password,
        make_service_folder,
        register_service,
        service_folder,
        unregister_service,
    )

    __all__ = [
        "allow_logon",
        "forget_password",
        "make_service_folder",
        "register_service",
        "service_folder",
        "unregister_service",
    ]
