"""The provider that puts the algorithms in the toolbox, the model designer and qgis_process."""

from __future__ import annotations

from qgis.core import QgsProcessingProvider
from qgis.PyQt.QtGui import QIcon

from ..paths import ICON
from .detect import Detect
from .export import ExportResults, ExportTrainingData
from .training import Evaluate, Retrain


class Provider(QgsProcessingProvider):
    def id(self) -> str:
        return "aqe"

    def name(self) -> str:
        return "AQE Detector"

    def icon(self) -> QIcon:
        return QIcon(str(ICON))

    def loadAlgorithms(self) -> None:
        for algorithm in (Detect, ExportResults, ExportTrainingData, Retrain, Evaluate):
            self.addAlgorithm(algorithm())
