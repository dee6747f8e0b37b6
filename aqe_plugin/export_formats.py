"""What a review can be exported as, in the panel and in Processing."""

VECTOR_FORMATS = {
    "GeoJSON": ".geojson",
    "GeoPackage": ".gpkg",
    "Shapefile": ".shp",
    "FlatGeobuf": ".fgb",
    "KML": ".kml",
    "CSV": ".csv",
}

TRAINING_FORMATS = {"Training chips, DOTA labels": "dota", "Training chips, YOLO-OBB labels": "yolo-obb"}
