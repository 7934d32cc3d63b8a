"""Why a job cannot go on as it is."""

from __future__ import annotations

import errno
import os

from pybatchd.common.job.codes import HoldCode


class HoldError(Exception):
    def __init__(self, code: int, subcode: int, reason: str, cause: str = "") -> None:
        """`cause` is the system's part of the reason."""
        super().__init__(reason)
        self.code = int(code)
        self.subcode = subcode
        self.reason = reason
        self.cause = cause

    @property
    def is_full_disk(self) -> bool:
        return self.subcode in (errno.ENOSPC, errno.EDQUOT)


class RunUnwantedError(Exception):
    """The schedd has given the run up."""


def hold_for(code: HoldCode, attempt: str, error: OSError | ValueError, remedy: str) -> HoldError:
    """The subcode is the errno, as in HTCondor. A ValueError is a name that the system cannot take."""
    if isinstance(error, OSError) and error.errno:
        subcode, cause = error.errno, f"{error.strerror} (errno {error.errno})"
    else:
        subcode, cause = 0, str(error)
    return HoldError(code, subcode, f"{attempt}: {cause}. {remedy}", cause)


def check_initial_folder(folder: str) -> None:
    """Raises HoldError unless it can be entered. It may block."""
    try:
        os.stat(os.path.join(folder, os.curdir))
    except (OSError, ValueError) as error:
        attempt = f"Cannot access initial working directory {folder}"
        remedy = "Create it and release the job, or correct `initialdir`."
        raise hold_for(HoldCode.IWD_ERROR, attempt, error, remedy) from None
