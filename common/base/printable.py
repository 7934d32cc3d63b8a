"""Makes users' text safe for a terminal or a message."""


def printable(text: str) -> str:
    """Replace control characters, which could move the cursor or forge a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in text)
