"""The layers and fields of a review GeoPackage. docs/formats.md says what each means."""

from __future__ import annotations

from typing import NamedTuple

FORMAT_VERSION = 3

DETECTIONS = "detections"
CANDIDATES = "candidates"
ORIGINALS = "originals"
CHECKED_AREAS = "checked_areas"
UNSEARCHED = "unsearched"
RUNS = "runs"
# These two are made when the first audit begins.
AUDITS = "audits"
AUDIT_CELLS = "audit_cells"
# And this when a class is first declared round.
ROUND_CLASSES = "round_classes"

UNREVIEWED = "unreviewed"
ACCEPTED = "accepted"
CORRECTED = "corrected"
REJECTED = "rejected"
ADDED = "added"
STATUSES = (UNREVIEWED, ACCEPTED, CORRECTED, REJECTED, ADDED)
EXAMPLE_STATUSES = (ACCEPTED, CORRECTED, ADDED)
"""Those of a box that an analyst vouches for."""

# The values of `auto_decision`. Such a box stays `unreviewed`, so nothing can take it for an analyst's word.
KEPT = "kept"
DROPPED = "dropped"

# The value of `found_by` for a box that was suggested for its likeness to examples, and not by the run's model.
EXAMPLES = "examples"

# Why ground is in `unsearched`.
OUTSIDE_AREA = "outside the area"
NO_IMAGERY = "no imagery"
NOT_DETECTED = "not detected"


class Field(NamedTuple):
    """A column of a box. `short_name` is for shapefiles, whose names have ten letters at most."""

    name: str
    type: type
    short_name: str = ""


BOX_FIELDS = (
    Field("class", str),
    Field("score", float),
    Field("angle_quality", float, "quality"),
    Field("angle_sigma_deg", float, "sigma_deg"),
    Field("azimuth_deg", float, "azimuth"),
    Field("length_m", float),
    Field("width_m", float),
    Field("status", str),
    Field("run", int),
    Field("confidence", float),
    Field("heading_deg", float, "heading"),
    Field("auto_decision", str, "auto"),
    Field("found_by", str),
)
"""The product's own columns in the three layers of boxes. Any other but `fid` and `geom` is the analyst's."""

BOX_COLUMNS = ("geom", *(field.name for field in BOX_FIELDS))
"""What a box takes with it from one layer to another."""

RUN_SHAPES = ("outline_wkt", "area_wkt")
"""The fields of `runs` that hold ground in the review's CRS: all of the raster, and the part that was asked for."""
