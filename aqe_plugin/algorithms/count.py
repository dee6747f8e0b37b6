"""Counting as a Processing algorithm."""

from __future__ import annotations

from qgis.core import (
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterField,
    QgsProcessingParameterMultipleLayers,
    QgsProcessingParameterVectorDestination,
    QgsProcessingUtils,
)

from aqe_plugin.algorithms.base import POLYGONS, EngineAlgorithm, Values
from aqe_plugin.count_layer import style_counts
from aqe_plugin.errors import Refusal
from aqe_plugin.inputs.zones import zone_arguments
from aqe_plugin.layer_files import saved_file


def add_zone_parameters(algorithm: QgsProcessingAlgorithm, title: str) -> None:
    algorithm.addParameter(QgsProcessingParameterFeatureSource("ZONES", title, [POLYGONS], optional=True))
    description = "Field that names a zone (“name” if empty)"
    algorithm.addParameter(QgsProcessingParameterField("ZONE_FIELD", description, None, "ZONES", optional=True))


def read_zone_arguments(algorithm: QgsProcessingAlgorithm, values: Values, context: QgsProcessingContext) -> list[str]:
    zones = algorithm.parameterAsSource(values, "ZONES", context)
    return zone_arguments(zones, algorithm.parameterAsString(values, "ZONE_FIELD", context))


class Count(EngineAlgorithm):
    """Counts the objects of one or more reviews, with a row for every zone and class. Rejected boxes are left out.

    “estimate” is the likely number of objects, and “low” and “high” are its 95 % interval. For those, press “How sure
    is this?” on the panel's Results page first. “searched” is the share of the zone that the model saw.

    Without zones, each review is counted whole. Several reviews make a series by date.
    """

    identifier = "count"
    title = "Count objects"

    def initAlgorithm(self, configuration: Values | None = None) -> None:
        self.addParameter(QgsProcessingParameterMultipleLayers("INPUT", "Reviews (their detections layers)", POLYGONS))
        add_zone_parameters(self, "Zones")
        self.add_overwrite_parameter()
        self.addParameter(QgsProcessingParameterVectorDestination("OUTPUT", "Counts", POLYGONS))

    def read_arguments(self, values: Values, context: QgsProcessingContext) -> list[str]:
        reviews = list(dict.fromkeys(map(saved_file, self.parameterAsLayerList(values, "INPUT", context))))
        if not reviews:
            raise Refusal("Choose at least one review to count.")
        self._output = self.parameterAsOutputLayer(values, "OUTPUT", context)
        self._loading = context.layersToLoadOnCompletion().get(self._output)
        return [
            *("count", *reviews, "-o", self._output),
            *read_zone_arguments(self, values, context),
            *self.use_review_rasters(reviews, context),
            *self.overwrite_arguments(self._output, values, context),
        ]

    def produce_outputs(self, feedback: QgsProcessingFeedback) -> Values:
        self.run_engine(feedback)
        return {"OUTPUT": self._output}

    def postProcessAlgorithm(self, context: QgsProcessingContext, feedback: QgsProcessingFeedback) -> Values:
        if self._loading is not None:
            # A run in the background makes the context forget what was asked of it while preparing.
            context.addLayerToLoadOnCompletion(self._output, self._loading)
            style_counts(QgsProcessingUtils.mapLayerFromString(self._output, context))
        return {}
