"""Keeps credentials out of messages and outputs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

# A secret key may hold slashes, and a path may hold "@": a colon with no port after it tells them apart.
_USER_INFO = re.compile(r"(?<=://)([^/]*|[^/:]*:(?!:|\d+/)[^@]*)@")
_SECRET_VARIABLE = re.compile(r"(AWS|AZURE|HF)_.*(KEY|TOKEN|SECRET|CONNECTION_STRING)")


def is_url(location: str) -> bool:
    return re.match(r"[A-Za-z][\w+.:-]+://", location) is not None


def without_credentials(location: str) -> str:
    """Drop a URL's user info and query string."""
    if not is_url(location):
        return location
    return _USER_INFO.sub("", location.removesuffix(_query(location)), count=1)


def _query(url: str) -> str:
    # Outside HTTP, a question mark with no assignment after it is a wildcard.
    found = re.search(r"\?.*" if url.startswith("http") else r"\?[^/]*=.*", url)
    return found.group() if found else ""


def _secrets_in(values: Any) -> Iterator[str]:
    if isinstance(values, Mapping | list | tuple):
        for value in values.values() if isinstance(values, Mapping) else values:
            yield from _secrets_in(value)
    elif isinstance(values, str) and len(values) > 3:
        is_endpoint = is_url(values) and without_credentials(values) == values  # The user needs to see it.
        if not is_endpoint:
            yield values


def safe_reason(error: Exception, url: str, options: Mapping[str, Any]) -> str:
    """An error's text as one line, less the secrets of the URL, the options and the environment."""
    query = _query(url)[1:]
    in_query = [query, *(pair.partition("=")[2] for pair in query.split("&"))]
    in_environment = [value for name, value in os.environ.items() if _SECRET_VARIABLE.match(name)]
    secrets = set(_secrets_in([in_query, in_environment, options]))
    if user_info := _USER_INFO.search(url):
        secrets.update(re.findall("[^:@/]+", user_info.group()))
    reason = re.sub(r"\w+://[^\s'\"]+", lambda found: without_credentials(found.group()), str(error))
    for secret in sorted(secrets, key=len, reverse=True):
        reason = re.sub(re.escape(secret) if len(secret) > 3 else rf"\b{re.escape(secret)}\b", "***", reason)
    printable = "".join(letter if letter.isprintable() else " " for letter in reason)
    return " ".join(printable.split())[:300].rstrip(".") or type(error).__name__
