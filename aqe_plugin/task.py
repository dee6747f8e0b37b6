"""Work that goes on in the background while QGIS stays usable."""

from __future__ import annotations

from qgis.PyQt.QtCore import QObject, pyqtSignal


class Task(QObject):
    """Starts when made, and ends with exactly one of `succeeded`, `failed` and `cancelled`.

    `progressed` and `succeeded` carry the `progress` and `result` events of docs/formats.md.
    """

    progressed = pyqtSignal(object)
    noted = pyqtSignal(str)
    warned = pyqtSignal(str)
    succeeded = pyqtSignal(object)
    failed = pyqtSignal(str)
    cancelled = pyqtSignal()

    def cancel(self) -> None:
        """Stop at once."""
        raise NotImplementedError

    def abandon(self) -> None:
        """Stop at once and tell no one, because whoever listened is going away."""
        self.blockSignals(True)
        self.cancel()
