"""Characters that look like syntax but are not: curly quotes, no-break spaces and a trailing comment."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pybatchd.common.submit import values

FILE_KEYWORDS = frozenset(
    """initialdir remote_initialdir executable input output error log transfer_input_files
    transfer_output_files optional_output_files transfer_checkpoint_files""".split()
)
_WORD_KEYWORDS = frozenset({"arguments", "environment"})
_OTHER_KEYWORDS = frozenset({"shell", "getenv", "transfer_output_remaps", "container_image", "docker_image"})
# The closing single quote is left out, because it is also the apostrophe.
_CURLY_QUOTE = re.compile("[\u2018\u201c\u201d\u201e]")
_KEEP = "To keep it, put the text in straight quotes."


def typos_in(keyword: str, text: str) -> Iterator[tuple[str, str, str]]:
    """Yield each typo's characters, problem and remedy.

    Keywords that are not listed above are either free text, or have readers that refuse these characters.
    """
    if keyword in _WORD_KEYWORDS:
        bare = re.sub("'[^']*'", "", text) if text.startswith('"') else text
    elif keyword in FILE_KEYWORDS or keyword in _OTHER_KEYWORDS:
        bare = re.sub(""" "[^"]*" | '[^']*' """, "", text, flags=re.VERBOSE)
    else:
        return
    if keyword in FILE_KEYWORDS and " #" in bare:
        yield " #", "The # and what follows would be part of the name.", f"{values.OWN_LINE} {_KEEP}"
    if values.NO_BREAK_SPACE in bare:
        yield values.NO_BREAK_SPACE, "A no-break space is an ordinary letter here.", values.RETYPE_SPACES
    if curly := _CURLY_QUOTE.search(bare):
        yield curly[0], "Curly quotes are ordinary letters here, and quote nothing.", values.STRAIGHTEN
