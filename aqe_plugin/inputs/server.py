"""Patience with the server of an online layer. QGIS repeats a failed request at once, and then leaves a blank."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from threading import Event
from typing import NamedTuple

from qgis.core import (
    QgsDataSourceUri,
    QgsFeedback,
    QgsNetworkAccessManager,
    QgsNetworkReplyContent,
    QgsNetworkRequestParameters,
    QgsRasterBlockFeedback,
    QgsRasterLayer,
)
from qgis.PyQt.QtCore import QObject, Qt, QUrl, pyqtSignal, pyqtSlot
from qgis.PyQt.QtNetwork import QNetworkReply, QNetworkRequest

_BACK_OFF_S = (0.5, 1, 2, 4, 8, 16)
_LONGEST_WAIT_S = 120
_LONGEST_CATCH_UP_S = 2
_Error = QNetworkReply.NetworkError


class _Trouble(NamedTuple):
    cause: str
    may_pass: bool = False
    is_general: bool = False
    """Whether it is the whole server's, so that other requests would fare no better."""
    wait_s: float = 0
    is_silence: bool = False


class Server(QObject):
    """Hears of its replies on the main thread. `cause` says why the last piece that is incomplete is so."""

    _catch_up_wanted = pyqtSignal(object)

    def __init__(self, layer: QgsRasterLayer) -> None:
        super().__init__()
        self.cause = ""
        self._site = _site_of(layer)
        self._attempt = QgsRasterBlockFeedback()
        self._troubles: list[_Trouble] = []
        self._served: set[str] = set()
        self._has_given_up = False
        self._catch_up_wanted.connect(self._confirm)
        network = QgsNetworkAccessManager.instance()
        network.finished[QgsNetworkReplyContent].connect(self._note_reply)
        network.requestTimedOut[QgsNetworkRequestParameters].connect(self._note_silence)

    def patiently(self, draw: Callable[[QgsRasterBlockFeedback], bytes], feedback: QgsFeedback) -> bytes:
        """Draw RGBA pixels until none is missing that waiting could bring. QGIS's cache keeps the tiles that came."""
        rgba = b""
        failures = 0
        while not self._has_given_up and not feedback.isCanceled():
            served = len(self._served)
            rgba = self._attempted(draw, feedback)
            if (rgba and 0 not in rgba[3::4]) or not self._has_had_trouble():
                break
            trouble = max(self._troubles, key=lambda each: (each.is_general, each.may_pass, each.wait_s))
            has_progressed = len(self._served) > served
            failures = 0 if has_progressed else failures + 1
            is_hopeless = trouble.wait_s > _LONGEST_WAIT_S or (trouble.is_silence and not has_progressed)
            if not trouble.may_pass or is_hopeless or failures >= len(_BACK_OFF_S):
                self.cause = trouble.cause
                self._has_given_up = trouble.is_general
                break
            _wait(max(_BACK_OFF_S[failures], trouble.wait_s), feedback)
        return rgba

    def _attempted(self, draw: Callable[[QgsRasterBlockFeedback], bytes], feedback: QgsFeedback) -> bytes:
        self._troubles = []
        self._attempt = QgsRasterBlockFeedback()
        feedback.canceled.connect(self._attempt.cancel, Qt.ConnectionType.DirectConnection)
        return b"" if feedback.isCanceled() else draw(self._attempt)

    def _has_had_trouble(self) -> bool:
        """Word of the replies waits in the main thread's queue, so that is first worked off."""
        caught_up = Event()
        self._catch_up_wanted.emit(caught_up)
        caught_up.wait(_LONGEST_CATCH_UP_S)
        return bool(self._troubles)

    @pyqtSlot(object)
    def _confirm(self, caught_up: Event) -> None:
        caught_up.set()

    @pyqtSlot(QgsNetworkReplyContent)
    def _note_reply(self, reply: QgsNetworkReplyContent) -> None:
        url = reply.request().url()
        if _site(url) == self._site and reply.error() == _Error.NoError:
            self._served.add(url.toString())
        elif _site(url) == self._site and reply.error() != _Error.OperationCanceledError:
            self._note(_trouble(reply))

    @pyqtSlot(QgsNetworkRequestParameters)
    def _note_silence(self, parameters: QgsNetworkRequestParameters) -> None:
        if _site(parameters.request().url()) == self._site:
            silent_s = QgsNetworkAccessManager.timeout() / 1000
            cause = f"It did not answer within {silent_s:g} s, the timeout in QGIS's network options. Try again later."
            self._note(_Trouble(cause, may_pass=True, is_general=True, is_silence=True))

    def _note(self, trouble: _Trouble) -> None:
        self._troubles.append(trouble)
        if trouble.is_general:
            self._attempt.cancel()


def _site_of(layer: QgsRasterLayer) -> list[str]:
    """WMS and XYZ layers have their source encoded as a query, and ArcGIS's do not."""
    encoded = QgsDataSourceUri()
    encoded.setEncodedUri(layer.source())
    return _site(QUrl(encoded.param("url"))) or _site(QUrl(QgsDataSourceUri(layer.source()).param("url")))


def _site(url: QUrl) -> list[str]:
    """A service may have its tiles on other hosts of its domain."""
    return url.host().split(".")[-2:] if url.host() else []


def _wait(seconds: float, feedback: QgsFeedback) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end and not feedback.isCanceled():
        time.sleep(0.05)


def _trouble(reply: QgsNetworkReplyContent) -> _Trouble:
    """Qt's own messages are not used, as they quote the address, which may hold a key."""
    status = reply.attribute(QNetworkRequest.Attribute.HttpStatusCodeAttribute) or 0
    if status in (408, 429) or status >= 500:
        wait_s = _seconds(bytes(reply.rawHeader(b"Retry-After")).decode("latin-1").strip())
        state = "limits the rate of requests" if status == 429 else "is failing or overloaded"
        when = f"in {wait_s / 60:.0f} min, as it asks" if wait_s > _LONGEST_WAIT_S else "later"
        cause = f"It {state} (HTTP {status}). Try again {when}."
        return _Trouble(cause, may_pass=True, is_general=status == 429 or wait_s > 0, wait_s=wait_s)
    if status in (401, 403) or reply.error() == _Error.AuthenticationRequiredError:
        return _Trouble(f"It refuses access (HTTP {status or 401}). Check the layer's key or login, and its quota.")
    if status >= 400:
        return _Trouble(f"It has nothing for these requests (HTTP {status}). Try a coarser resolution.")
    causes = {
        _Error.HostNotFoundError: "Its name was not found",
        _Error.ConnectionRefusedError: "It refused the connection",
        _Error.SslHandshakeFailedError: "Its certificate is not trusted",
    }
    cause = f"{causes.get(reply.error(), 'The connection broke')}. Check the network and the layer's address."
    return _Trouble(cause, may_pass=True, is_general=reply.error() in causes)


def _seconds(retry_after: str) -> float:
    """The header gives seconds or a date."""
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(retry_after)
        return mktime_tz(date) - time.time() if date else float(int(retry_after))
    return 0
