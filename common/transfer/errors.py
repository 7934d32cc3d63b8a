"""The errors that end a run's transfer or launch."""

from __future__ import annotations

import errno
import os

from pybatchd.common.job.codes import HoldCode


class HoldError(Exception):
    """The job cannot run or deliver its files as it is, and should be held with this reason."""

    def __init__(self, code: int, subcode: int, reason: str, cause: str = "") -> None:
        """`cause` is the part of the reason that comes from the operating system."""
        super().__init__(reason)
        self.code = int(code)
        self.subcode = subcode
        self.reason = reason
        self.cause = cause

    @property
    def is_full_disk(self) -> bool:
        return self.subcode in (errno.ENOSPC, errno.EDQUOT)


class RunUnwantedError(Exception):
    """The run is no longer its job's current one."""


def hold_for(code: HoldCode, action: str, error: OSError | ValueError, remedy: str) -> HoldError:
    """Return the hold for a failed action. As in HTCondor, the subcode is the errno.

    A ValueError stands for a name that the system cannot take.
    """
    if isinstance(error, OSError) and error.errno:
        subcode, cause = error.errno, f"{error.strerror} (errno {error.errno})"
    else:
        subcode, cause = 0, str(error)
    return HoldError(code, subcode, f"{action}: {cause}. {remedy}", cause)


def check_initial_folder(folder: str) -> None:
    """Raise HoldError unless the folder can be entered. It may block."""
    try:
        os.stat(os.path.join(folder, os.curdir))
    except (OSError, ValueError) as error:
        action = f"Cannot access initial working directory {folder}"
        remedy = "Create it and release the job, or correct `initialdir`."
        raise hold_for(HoldCode.IWD_ERROR, action, error, remedy) from None
