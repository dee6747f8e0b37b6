"""Writing detections: the review GeoPackage, other vector formats, DOTA text and a preview picture."""
