"""The program of a call's job. Its source is sent with each call, so the host needs no pybatchd.

Standard input holds this source, a header and the call. Standard output takes what the call prints, and then
MARK and the outcome. Each job pays for every import here, so the rare ones are made late.
"""

import os
import pickle
import sys

MARK = b"\n\0pybatchd outcome\0"
SIZE_BYTES = 8


def _run() -> object:
    version, module_path, function_file, is_chunk = pickle.load(sys.stdin.buffer)
    if sys.version_info[:2] != version:
        here, there = ("{}.{}".format(*each[:2]) for each in (sys.version_info, version))
        raise RuntimeError(f"{_place()} is Python {here}, and the caller's is {there}.")
    # The working folder has the modules that transfer_input_files brought.
    sys.path[:] = [*module_path, *(each for each in sys.path if each not in module_path), os.getcwd()]
    transferred = os.path.join(os.environ["_CONDOR_SCRATCH_DIR"], os.path.basename(function_file))
    with open(transferred if os.path.exists(transferred) else function_file, "rb") as file:
        function = pickle.load(file)
    calls = pickle.load(sys.stdin.buffer)
    results = [function(*arguments, **keywords) for arguments, keywords in calls]
    return results if is_chunk else results[0]


def _place() -> str:
    import socket

    slot = ""
    try:
        with open(os.environ["_CONDOR_MACHINE_AD"], encoding="utf-8") as ad:
            slot = next((line.split('"')[1] for line in ad if line.startswith('Machine = "')), "")
    except (KeyError, OSError):
        pass
    return f"{sys.executable} on {slot or socket.gethostname()}"


def _dumps(value: object) -> bytes:
    # Only cloudpickle returns an instance of the caller's own class as that class.
    if "cloudpickle" not in sys.modules:
        try:
            return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        except Exception:
            pass
    import cloudpickle

    return bytes(cloudpickle.dumps(value))


def _failure(error: BaseException) -> tuple[str, bytes]:
    """Return the traceback and the pickled exception, which is empty if it cannot be pickled."""
    import traceback

    if isinstance(error, ModuleNotFoundError):
        error.msg = f"{error} for {_place()}. Install it there, or add its file to transfer_input_files."
        error.args = (error.msg,)
    frames = error.__traceback__
    while (
        frames and frames.tb_frame.f_globals is globals() and frames.tb_frame.f_code.co_filename == "<string>"
    ):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    for form in (error, _WithoutInit(error)):
        try:
            pickle.loads(pickled := _dumps(form))
        except Exception:
            continue
        return text, pickled
    return text, b""


class _WithoutInit:
    """Pickles an exception whose class takes other arguments than those that it keeps in `args`."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[object, ...]:
        kind = type(self._error)
        return kind.__new__, (kind,), {**vars(self._error), "args": self._error.args}


def _main() -> None:
    pid, output = os.getpid(), os.dup(1)
    try:
        trace, value = "", _dumps(_run())
    except BaseException as error:
        trace, value = _failure(error)
    if os.getpid() != pid:
        return
    # The call's threads may still print, and must not write into the outcome.
    if sys.__stdout__ and not sys.__stdout__.closed:
        sys.__stdout__.flush()
    os.dup2(2, 1)
    text = trace.encode(errors="backslashreplace")
    with open(output, "wb") as file:
        file.write(MARK)
        for part in (text, value):
            file.writelines([len(part).to_bytes(SIZE_BYTES, "big"), part])
    if trace:
        # This gives the job an exit code for its retries, and a cause for `pyq -why`.
        sys.exit(trace.rstrip("\n"))


if __name__ == "__main__":
    _main()
