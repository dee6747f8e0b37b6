"""A raster's path or address: keeping its secrets out of files, messages and logs, and finding it once it has moved."""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import unquote

# GDAL's own form of an address, whose options may hold headers, cookies and a proxy's password.
_VSICURL_OPTIONS = re.compile(r"/vsicurl\?(?:\S*?&)?url=([^&\s]+)\S*?(?=[.,:;)'\"]*(?:\s|$))")
_LOGIN = re.compile(r"(?<=://)[^/?#\s]*@|(?<=\wtp:/)[^/?#\s]*@|(?<=\wtps:/)[^/?#\s]*@")  # a Path halves the slashes
_QUERY = re.compile(
    r"((?:://|(?:https?|ftp):/|/vsi(?:curl|s3|gs|az|adls))[^?#\s]*)[?#][^\s}\"]*?(?=[.,:;)']*(?:[\s}\"]|$))"
)
_QGIS_OPTION = re.compile(r"\|credential:[^|\s]*|[|\s]authcfg='?\w+'?")
_PASSWORD = re.compile(r"\b(password|pwd|api_key|token)=('[^']*'|[^\s,;]*)", re.IGNORECASE)


def redacted(text: str) -> str:
    """Return a raster's name, or a message that quotes some, without logins, signatures and passwords.

    The whole query of an address goes, since nothing tells a signature from any other parameter.
    """
    text = _VSICURL_OPTIONS.sub(lambda match: f"/vsicurl/{unquote(match[1])}", text)
    text = _LOGIN.sub("", text)
    text = _QUERY.sub(r"\1", text)
    text = _QGIS_OPTION.sub("", text)
    return _PASSWORD.sub(r"\1=", text) if re.search(r"\b[A-Za-z]{2,}:", text) else text


def file_name(source: str) -> str:
    """Return the last part of a path or an address, from any system, without its secrets."""
    return re.split(r"[\\/]", redacted(source).rstrip("\\/"))[-1]


def locate(source: str, relative_source: str | None, review: Path) -> str:
    """Return where a review's raster is now.

    The way from the review comes first, so that a copied folder uses its own imagery. Then comes the place where it
    was searched, and then a file of its name beside the review.
    """
    folder = review.resolve().parent
    places = [folder / relative_source] if relative_source else []
    places += [Path(source), folder / file_name(source)]
    return next((os.path.normpath(place) for place in places if os.path.exists(place)), source)  # noqa: PTH110 (which no name is too long for)
