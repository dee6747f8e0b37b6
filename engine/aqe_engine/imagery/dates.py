"""The day on which a raster was taken, where its metadata says."""

import datetime
import re
from contextlib import suppress

from rasterio import DatasetReader

# Not TIFFTAG_DATETIME, which is when the file was written. GDAL gives vendors' dates as ACQUISITIONDATETIME.
_KEYS = (
    "ACQUISITIONDATETIME",
    "ACQUISITION_DATE",
    "ACQUISITION_TIME",
    "IMAGING_DATE",
    "NITF_IDATIM",
    "EXIF_DATETIMEORIGINAL",
)
_DAY = re.compile(r"\s*((?:19|20)\d\d)[-:/]?(\d\d)[-:/]?(\d\d)")


def acquisition_date(file: DatasetReader) -> str | None:
    """Return the day as YYYY-MM-DD."""
    tags = {key.upper(): value for domain in (None, "IMAGERY") for key, value in file.tags(ns=domain).items()}
    for key in _KEYS:
        if match := _DAY.match(tags.get(key, "")):
            with suppress(ValueError):
                day = datetime.date(*map(int, match.groups()))
                if day != datetime.date(1970, 1, 1):  # GDAL's stand-in for a vendor's date that it cannot read
                    return day.isoformat()
    return None
