"""Small reviews with known boxes, written with GDAL and QGIS's geodesy and not with the code under test."""

import json
import math
from typing import NamedTuple

from osgeo import gdal, ogr, osr
from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsDistanceArea,
    QgsGeometry,
    QgsPointXY,
    QgsProject,
)

from aqe_plugin.aqe_contract.schema import FORMAT_VERSION
from aqe_plugin.review.store.geopackage import from_blob
from aqe_plugin.review.store.migrations import migrate

LONLAT = QgsCoordinateReferenceSystem("EPSG:4326")
CARD = {
    "classes": [{"name": name, "round": name == "tank"} for name in ("car", "ship", "tank")],
    "near_square_ratio": 1.2,
    "error_curve": [[0, 0], [10, 0.1], [20, 0.5]],
}
_REALS = ("score", "angle_sigma_deg", "angle_quality", "azimuth_deg", "length_m", "width_m")
_BOX = {"class": ogr.OFTString, **dict.fromkeys(_REALS, ogr.OFTReal), "status": ogr.OFTString, "run": ogr.OFTInteger}
_TEXT = ogr.OFTString
_INTEGER = ogr.OFTInteger
_LAYERS = {
    "detections": (ogr.wkbPolygon, _BOX),
    "candidates": (ogr.wkbPolygon, _BOX),
    "originals": (ogr.wkbPolygon, {**_BOX, "detection": _INTEGER}),
    "checked_areas": (ogr.wkbPolygon, {"classes": _TEXT, "run": _INTEGER}),
    "unsearched": (ogr.wkbMultiPolygon, {"reason": _TEXT, "run": _INTEGER}),
    "runs": (ogr.wkbNone, {"run": _INTEGER, **dict.fromkeys(("source", "view", "settings", "card"), _TEXT)}),
    "aqe_format": (ogr.wkbNone, {"version": _INTEGER}),
}


class Thing(NamedTuple):
    """An object so many metres east and north of the place."""

    east: float
    north: float
    sigma: float = 3
    name: str = "car"
    score: float = 0.8
    azimuth: float = 30
    length: float = 10
    width: float = 4


class Place:
    """With no CRS, metres are pixels."""

    def __init__(self, crs="EPSG:32631", lon=4.4, lat=51.9):
        self.crs = QgsCoordinateReferenceSystem(crs)
        self.origin = QgsPointXY(lon, lat)
        self.geodesy = QgsDistanceArea()
        self.geodesy.setSourceCrs(LONLAT, QgsProject.instance().transformContext())
        self.geodesy.setEllipsoid("EPSG:7030")

    def point(self, east, north):
        if not self.crs.isValid():
            return QgsPointXY(100 + east, -100 + north)
        point = self.geodesy.computeSpheroidProject(self.origin, math.hypot(east, north), math.atan2(east, north))
        return QgsCoordinateTransform(LONLAT, self.crs, QgsProject.instance()).transform(point)

    def polygon(self, thing):
        sin = math.sin(math.radians(thing.azimuth))
        cos = math.cos(math.radians(thing.azimuth))
        offsets = [(x * thing.width / 2, y * thing.length / 2) for x, y in [(1, 1), (-1, 1), (-1, -1), (1, -1), (1, 1)]]
        corners = [self.point(thing.east + x * cos + y * sin, thing.north - x * sin + y * cos) for x, y in offsets]
        return QgsGeometry.fromPolygonXY([corners])

    def square(self, east, north, side):
        return self.polygon(Thing(east, north, azimuth=0, length=side, width=side))

    def measure(self, row):
        """Return a row's length, width and azimuth, having checked that it is a rectangle on the ground."""
        geometry = from_blob(row["geom"])
        geometry.transform(QgsCoordinateTransform(self.crs, LONLAT, QgsProject.instance()))
        a, b, c, d, _ = geometry.asPolygon()[0]
        metres = self.geodesy.measureLine
        assert max(abs(metres(a, c) - metres(b, d)), abs(metres(a, b) - metres(c, d))) < 0.005
        short, long = sorted([(a, b), (b, c)], key=lambda side: metres(*side))
        return metres(*long), metres(*short), math.degrees(self.geodesy.bearing(*long)) % 180

    def write(
        self,
        path,
        things=(),
        candidates=(),
        *,
        unsearched=None,
        reason="outside the area",
        source="scene.tif",
        classes=None,
        card=CARD,
        checksum=None,
        version=FORMAT_VERSION,
    ):
        """Write a review, and beside it a black raster of 200 m on which its things are white."""
        srs = osr.SpatialReference(self.crs.toWkt()) if self.crs.isValid() else None
        if srs:
            srs.SetAxisMappingStrategy(osr.OAMS_TRADITIONAL_GIS_ORDER)
        setting = gdal.GetThreadLocalConfigOption("OGR_SQLITE_SYNCHRONOUS", None)
        gdal.SetThreadLocalConfigOption("OGR_SQLITE_SYNCHRONOUS", "OFF")
        file = ogr.GetDriverByName("GPKG").CreateDataSource(str(path), ["VERSION=1.2"])
        gdal.SetThreadLocalConfigOption("OGR_SQLITE_SYNCHRONOUS", setting)
        for name, (kind, fields) in _LAYERS.items():
            layer = file.CreateLayer(name, None if kind == ogr.wkbNone else srs, kind)
            for field, field_kind in fields.items():
                layer.CreateField(ogr.FieldDefn(field, field_kind))
        for name, members in (("detections", things), ("candidates", candidates)):
            for thing in members:
                values = {"class": thing.name, "score": thing.score, "angle_sigma_deg": thing.sigma}
                _append(file, name, self.polygon(thing), {**values, "status": "unreviewed", "run": 1})
        if unsearched:
            _append(file, "unsearched", QgsGeometry.collectGeometry([unsearched]), {"reason": reason, "run": 1})
        view = {"bands": [1], "stretch": None, "gsd_m": 0.4, "crs": None} | ({"checksum": checksum} if checksum else {})
        settings = {"classes": classes, "area": "area.gpkg" if unsearched and reason == "outside the area" else None}
        texts = {"view": json.dumps(view), "settings": json.dumps(settings), "card": json.dumps(card)}
        _append(file, "runs", None, {"run": 1, "source": source, **texts})
        _append(file, "aqe_format", None, {"version": 1})
        if "://" not in source and not (path.parent / source).exists():
            self._paint(path.parent / source, srs, file.GetLayer("detections"))
        del layer, file  # which closes it
        migrate(path, version)
        return path

    def _paint(self, path, srs, layer):
        bounds = self.square(0, 0, 200).boundingBox()
        side = 500 if srs else 200
        raster = gdal.GetDriverByName("GTiff").Create(str(path), side, side, 1)
        raster.SetGeoTransform(
            [bounds.xMinimum(), bounds.width() / side, 0, bounds.yMaximum(), 0, -bounds.height() / side]
        )
        if srs:
            raster.SetSpatialRef(srs)
        gdal.RasterizeLayer(raster, [1], layer, burn_values=[255])


def _append(file, name, geometry, values):
    layer = file.GetLayer(name)
    feature = ogr.Feature(layer.GetLayerDefn())
    if geometry:
        feature.SetGeometry(ogr.CreateGeometryFromWkb(bytes(geometry.asWkb())))
    for field, value in values.items():
        feature.SetField(field, value)
    layer.CreateFeature(feature)
