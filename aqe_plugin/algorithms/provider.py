"""The provider that puts the algorithms in the toolbox, the model designer and qgis_process."""

from __future__ import annotations

from qgis.core import QgsProcessingProvider
from qgis.PyQt.QtGui import QIcon

from aqe_plugin.algorithms.detect import Detect
from aqe_plugin.algorithms.export import ExportResults, ExportTrainingData
from aqe_plugin.algorithms.training import Evaluate, Retrain
from aqe_plugin.paths import ICON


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
