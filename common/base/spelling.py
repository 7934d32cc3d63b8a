"""Near misses, for "did you mean"."""

from __future__ import annotations

from collections.abc import Iterable


def nearest(word: str, known: Iterable[str]) -> str | None:
    """The known word that `word` most likely stands for, or None if none is close.

    Letter case, underscores and hyphens do not count. Words of up to three letters must otherwise match;
    those of up to eight may have one slip (a letter added, lost, changed, or swapped), longer ones two.
    """
    plain = _plain(word)
    allowed = 0 if len(plain) <= 3 else 1 if len(plain) <= 8 else 2
    letters = set(plain)
    best: tuple[int, str] | None = None
    for candidate in known:
        other = _plain(candidate)
        if abs(len(other) - len(plain)) > allowed or len(letters.difference(other)) > allowed:
            continue
        slips = _slips(plain, other, allowed)
        if slips <= allowed and (best is None or (slips, candidate) < best):
            best = (slips, candidate)
    return best[1] if best else None


def _plain(word: str) -> str:
    return word.lower().replace("_", "").replace("-", "")


def _slips(a: str, b: str, allowed: int) -> int:
    """The edit distance, or a number above `allowed` if it is greater."""
    if a == b:
        return 0
    if allowed == 0:
        return 1
    same = 0
    while a[same : same + 1] == b[same : same + 1]:
        same += 1
    a, b = a[same:], b[same:]
    repairs = [(a[1:], b), (a, b[1:]), (a[1:], b[1:])]
    if a[:2] == b[:2][::-1]:
        repairs.append((a[2:], b[2:]))
    return 1 + min(_slips(x, y, allowed - 1) for x, y in repairs)
