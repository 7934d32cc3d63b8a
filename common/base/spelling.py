"""Finds the word that a misspelling stands for, for the "Did you mean" of a message."""

from __future__ import annotations

from collections.abc import Iterable


def nearest(word: str, known: Iterable[str]) -> str | None:
    """Return the known word that `word` most likely stands for, or None if none is close.

    Letter case, underscores and hyphens do not count. Words of up to three letters must otherwise match.
    Those of up to eight may have one typo (a letter added, lost, changed or swapped), and longer ones two.
    """
    plain = _plain(word)
    allowed = 0 if len(plain) <= 3 else 1 if len(plain) <= 8 else 2
    letters = set(plain)
    best: tuple[int, str] | None = None
    for candidate in known:
        other = _plain(candidate)
        if abs(len(other) - len(plain)) > allowed or len(letters.difference(other)) > allowed:
            continue
        distance = _edit_distance(plain, other, allowed)
        if distance <= allowed and (best is None or (distance, candidate) < best):
            best = (distance, candidate)
    return best[1] if best else None


def _plain(word: str) -> str:
    return word.lower().replace("_", "").replace("-", "")


def _edit_distance(a: str, b: str, allowed: int) -> int:
    """Return the edit distance, or some number above `allowed` if the distance is greater than that."""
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
    return 1 + min(_edit_distance(x, y, allowed - 1) for x, y in repairs)
