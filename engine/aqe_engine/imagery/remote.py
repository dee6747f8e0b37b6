"""Reading a raster over a network, which may stall, fail for a moment, or ask for patience."""

import os
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import parse_qs

import rasterio
import rasterio.cache
from rasterio.errors import RasterioIOError

from aqe_engine.errors import RasterError

_TIMEOUT_S = 20
_BACK_OFF_S = (0.5, 1, 2, 4, 8, 16)
_LONGEST_WAIT_S = 120
_TRIES_OF_A_SOUND_SERVER = 2
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


class _Trouble(NamedTuple):
    """What a server does wrong. `wait_s` is how long it asks to be left alone, or None if waiting cannot help."""

    cause: str
    wait_s: float | None


def is_remote(name: str) -> bool:
    return bool(re.search(r"\w\w://|/vsi(?!zip|tar|gzip|mem|subfile)", name)) and not name.startswith("<")


def forget_downloads(name: str) -> None:
    """Make GDAL fetch an address again, and not answer from what it has fetched before."""
    if is_remote(name):
        rasterio.cache.invalidate_all()


def network_options() -> dict[str, str]:
    """Return GDAL's settings for giving up on a silent server. The user's own variables come first."""
    options = {
        "GDAL_HTTP_CONNECTTIMEOUT": str(_TIMEOUT_S),
        "GDAL_HTTP_LOW_SPEED_TIME": str(_TIMEOUT_S),
        "GDAL_HTTP_LOW_SPEED_LIMIT": "1",
        "GDAL_HTTP_MAX_RETRY": "5",
        "GDAL_HTTP_RETRY_DELAY": "1",
    }
    return {name: os.environ.get(name, value) for name, value in options.items()}


def patiently[T](name: str, read: Callable[[], T]) -> T:
    """Return `read()`. If it fails and the server at `name` is the cause, wait and try again, or raise with that cause.

    GDAL neither heeds Retry-After nor says why a block could not be fetched, so the server is asked directly. Cloud
    storage, whose requests only GDAL can sign, is left to GDAL's own retries.
    """
    if not (url := _url_in(name)):
        return read()
    sound_answers = 0
    for back_off_s in (*_BACK_OFF_S, None):
        try:
            with rasterio.Env(GDAL_HTTP_MAX_RETRY="0"):
                return read()
        except RasterioIOError:
            trouble = _ask(url)
            sound_answers += trouble is None
            if trouble is None and (back_off_s is None or sound_answers > _TRIES_OF_A_SOUND_SERVER):
                raise
        wait_s = trouble.wait_s if trouble else 0
        if trouble and (back_off_s is None or wait_s is None or wait_s > _LONGEST_WAIT_S):
            raise RasterError(f"{url} cannot be fetched: {trouble.cause}") from None
        time.sleep(max(back_off_s or 0, wait_s or 0))
        forget_downloads(name)
    raise AssertionError("the last try returns or raises")


def _url_in(name: str) -> str | None:
    if "/vsicurl?" in name:
        return parse_qs(name.partition("?")[2]).get("url", [None])[0]
    if match := re.match(r"(?:WarpedVRT\()?(?:/vsicurl/)?(https?://.*?)\)?$", name):
        return match[1]
    return None


def _ask(url: str) -> _Trouble | None:
    """Ask for the raster's first byte. Return None if the server is sound, or may only want GDAL's credentials."""
    # Imported here, as they would add a twentieth to the start of every local job.
    import http.client
    import urllib.error
    import urllib.request

    request = urllib.request.Request(re.sub(r"(?<=://)[^/]*@", "", url), headers={"Range": "bytes=0-0"})
    timeout_s = float(network_options()["GDAL_HTTP_LOW_SPEED_TIME"])
    try:
        with urllib.request.urlopen(request, timeout=timeout_s) as response:  # nosec B310
            response.read(1)
    except urllib.error.HTTPError as error:
        with error:
            return _refusal(error.code, error.headers.get("Retry-After", ""))
    except (OSError, ValueError, http.client.HTTPException) as error:
        reason = getattr(error, "reason", error)
        if isinstance(reason, TimeoutError):
            return _Trouble(f"the server has not answered for {timeout_s:g} s. Try again later.", None)
        is_passing = isinstance(reason, ConnectionResetError | http.client.HTTPException)
        cause = getattr(reason, "strerror", None) or type(reason).__name__
        return _Trouble(
            f"the connection failed ({cause}). Check the address and the network.", 0 if is_passing else None
        )
    return None


def _refusal(status: int, retry_after: str) -> _Trouble | None:
    if status in _PASSING_STATUSES:
        state = "limits the rate of requests" if status == 429 else "is failing or overloaded"
        return _Trouble(f"the server {state} (HTTP {status}). Try again later.", _seconds(retry_after))
    if status == 403:
        return _Trouble("the server refuses it (HTTP 403). Its signature may be missing or have expired.", None)
    if status == 404:
        return _Trouble("the server has no such file (HTTP 404). Check the address.", None)
    return None


def _seconds(retry_after: str) -> float:
    """The header gives seconds or a date."""
    from email.utils import parsedate_to_datetime

    if retry_after.strip().isdecimal():
        return float(retry_after)
    try:
        return (parsedate_to_datetime(retry_after).replace(tzinfo=UTC) - datetime.now(UTC)).total_seconds()
    except ValueError:
        return 0
