"""Rasters for tests: pixels with a place on the ground, to be written in any form."""

import warnings
from typing import NamedTuple

import numpy as np
import rasterio
from affine import Affine

from support.places import SAMPLE

UTM = "EPSG:32631"
HALF_METRE = Affine(0.5, 0, 593_000, 0, -0.5, 5_747_000)


class Ground(NamedTuple):
    values: np.ndarray  # (bands, height, width)
    transform: Affine | None = HALF_METRE
    crs: str | None = UTM

    def write(self, path, *, tags=None, names=None, mask=None, palette=None, **profile):
        count, height, width = self.values.shape
        layout = {"width": width, "height": height, "count": count, "dtype": self.values.dtype}
        with warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
            file = rasterio.open(path, "w", **layout, **{"crs": self.crs, "transform": self.transform} | profile)
        with file:
            if tags:
                file.colorinterp = [rasterio.enums.ColorInterp[tag] for tag in tags.split()]
            if names:
                file.descriptions = names.split()
            if palette:
                file.write_colormap(1, palette)
            file.write(self.values)
            if mask is not None:
                file.write_mask(mask)
        return path

    def having(self, values):
        return self._replace(values=values)

    def in_bytes(self):
        """Return three bands of bytes, as a provider would deliver them for display."""
        values = self.values
        if values.dtype != np.uint8:
            values = (values * (255 / np.percentile(values, 99.5))).round().clip(1, 255).astype(np.uint8)
        return self.having(values.repeat(3 // len(values), 0))

    def with_collar(self, value, px=100):
        values = np.pad(self.values, ((0, 0), (px, px), (px, px)), constant_values=value)
        return Ground(values, self.transform @ Affine.translation(-px, -px), self.crs)

    def repeated(self, across, down):
        return self.having(np.tile(self.values, (1, down, across)))


def sample():
    """Return the sample scene: one band of 11 bits, 600 x 600 pixels of half a metre."""
    with rasterio.open(SAMPLE) as file:
        return Ground(file.read())


def noise(bands=3, height=64, width=64, dtype="uint8", low=60, high=250):
    return Ground(np.random.default_rng(0).integers(low, high, (bands, height, width)).astype(dtype))


def write_vrt(path, parts):
    """Write a VRT that lays single-band rasters of one size side by side."""
    with rasterio.open(parts[0]) as file:
        width, height, transform, dtype = file.width, file.height, file.transform, file.dtypes[0]
    sources = "".join(
        f'<SimpleSource><SourceFilename relativeToVRT="1">{part.name}</SourceFilename>'
        f'<SrcRect xOff="0" yOff="0" xSize="{width}" ySize="{height}"/>'
        f'<DstRect xOff="{index * width}" yOff="0" xSize="{width}" ySize="{height}"/></SimpleSource>'
        for index, part in enumerate(parts)
    )
    path.write_text(
        f'<VRTDataset rasterXSize="{len(parts) * width}" rasterYSize="{height}"><SRS>{UTM}</SRS>'
        f"<GeoTransform>{', '.join(map(str, transform.to_gdal()))}</GeoTransform>"
        f'<VRTRasterBand band="1" dataType="{rasterio.dtypes.typename_fwd[rasterio.dtypes.dtype_rev[dtype]]}">'
        f"{sources}</VRTRasterBand></VRTDataset>"
    )
    return path
