"""PATH_MAP: the folders that Windows and Linux hosts both see, under each system's name."""

from __future__ import annotations

from pybatchd.common.base import paths

# Pairs of a Windows folder and a POSIX one, with forward slashes and without a final one.
PathMap = tuple[tuple[str, str], ...]


def parse_path_map(text: str) -> PathMap:
    """Parse text such as `X: = /mnt/x; Y:/art = /art`. Raises ValueError with the bad entry."""
    pairs = []
    for entry in filter(None, map(str.strip, text.split(";"))):
        posix, windows = _sides(entry)
        if not (posix.startswith("/") and paths.is_windows(f"{windows}\\")):
            raise ValueError(entry)
        pairs.append((windows.replace("\\", "/").rstrip("/"), posix.rstrip("/")))
    return tuple(pairs)


def translate(path: str, path_map: PathMap, *, to_windows: bool) -> str:
    """Rewrite a path for the other system, using the longest mapped folder that contains it.

    A path outside all mapped folders is returned unchanged.
    """
    if not path_map or _is_windows(path) == to_windows:
        return path
    spelt = path if to_windows else path.replace("\\", "/")
    pairs = [(posix, windows) if to_windows else (windows, posix) for windows, posix in path_map]
    for theirs, ours in sorted(pairs, key=lambda pair: -len(pair[0])):
        head, rest = spelt[: len(theirs)], spelt[len(theirs) :]
        is_below = head == theirs or (not to_windows and head.lower() == theirs.lower())
        if is_below and rest[:1] in ("", "/") and paths.is_absolute(path):
            found = ours + (rest or "/")
            return found.replace("/", "\\") if to_windows else found
    return path


def _is_windows(path: str) -> bool:
    """Whether it is a Windows path, counting a share that is written with forward slashes."""
    return paths.is_windows(path) or path.startswith("//")


def _sides(entry: str) -> tuple[str, str]:
    """Return the POSIX side and the Windows side of an entry, which may give them in either order."""
    left, _, right = map(str.strip, entry.partition("="))
    return (left, right) if left.startswith("/") else (right, left)
