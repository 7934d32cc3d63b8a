"""Why a job cannot go on as it is."""

from __future__ import annotations

import os

from pybatchd.common.job.codes import HoldCode


class HoldError(Exception):
    def __init__(self, code: int, subcode: int, reason: str) -> None:
        super().__init__(reason)
        self.code = int(code)
        self.subcode = subcode
        self.reason = reason


class RunUnwantedError(Exception):
    """The schedd has given the run up."""


def hold_for(code: HoldCode, attempt: str, error: OSError | ValueError, remedy: str) -> HoldError:
    """The subcode is the errno, as in HTCondor. A ValueError is a name that the system cannot take."""
    if isinstance(error, OSError) and error.errno:
        return HoldError(code, error.errno, f"{attempt}: {error.strerror} (errno {error.errno}). {remedy}")
    return HoldError(code, 0, f"{attempt}: {error}. {remedy}")


def check_initial_folder(folder: str) -> None:
    """Raises HoldError unless it can be entered. It may block."""
    try:
        os.stat(os.path.join(folder, os.curdir))
    except (OSError, ValueError) as error:
        attempt = f"Cannot access initial working directory {folder}"
        remedy = "Create it and release the job, or correct `initialdir`."
        raise hold_for(HoldCode.IWD_ERROR, attempt, error, remedy) from None
