"""Hides the passwords and queries of URLs from users who do not own the job."""

from __future__ import annotations

import re

from pybatchd.common.classad import Attribute, ClassAd, Expr

# The second alternative is a password with an unescaped slash. `@sha256:` starts an image's digest.
_CREDENTIALS = re.compile(r"://(?:[^/?#]*|[^/?#:@\s]*+:(?!\d*+[/\s,])\S{0,500})@(?!sha256:)")
_URL = re.compile(r'(://[^\s"?#]*+)([?#][^\s"\\]++)?')


def hide_url_secrets(text: str) -> str:
    """Return the text with `***` in place of each URL's user, password, query and fragment."""
    if "://" not in text:
        return text
    return _URL.sub(_without_query, _CREDENTIALS.sub("://***@", text))


def public_attribute(name: str, value: Attribute) -> Attribute:
    """Return a job's attribute as other users may see it."""
    if isinstance(value, Expr):
        return Expr(hide_url_secrets(value.text)) if "://" in value.text else value
    if not isinstance(value, str) or "://" not in value:
        return value
    if name.lower() == "transferinput":
        # In this list a comma ends a URL, so the names after it stay visible.
        return ",".join(map(hide_url_secrets, _CREDENTIALS.sub("://***@", value).split(",")))
    return hide_url_secrets(value)


def public_urls(ad: ClassAd) -> dict[str, Attribute]:
    """Return the ad's attributes that contain a URL, as other users may see them."""
    return {
        name: public_attribute(name, value)
        for name, value in ad.items()
        if ("://" in value if type(value) is str else type(value) is Expr and "://" in value.text)
    }


def _without_query(url: re.Match[str]) -> str:
    return f"{url[1]}{url[2][0]}***" if url[2] else url[1]
