"""Phrases that the dialogs share."""


def counted(count: int, noun: str = "job") -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
