"""From the user's reviews and folders to the samples that a retraining learns from and is judged on."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import shapely

from aqe_engine.geometry.boxes import corners, from_polygons
from aqe_engine.imagery.resolution import is_same_gsd
from aqe_engine.models.folder import Model
from aqe_engine.options import Options
from aqe_engine.reporting import Silence
from aqe_engine.search.plan import open_for
from aqe_training.labels.split import hold_out
from aqe_training.sample import Checked, LabelSet, Sample

REJECTED = ""
"""The class of the stand-in boxes that draw crops to rejections. No real class can have this name."""


def split(sets: Sequence[LabelSet], parent: Model) -> tuple[list[Sample], list[Sample]]:
    """Return samples to learn from and samples to judge on: each set's own `val`, and whole places of the others."""
    train, held_out = hold_out([sample for each in sets if not each.val for sample in each.train])
    train += [sample for each in sets if each.val for sample in each.train]
    held_out += [sample for each in sets for sample in each.val]
    return [_as_seen_by(parent, sample) for sample in train], held_out


def for_crops(sample: Sample) -> Sample:
    """Return a sample whose rejections draw crops as its boxes do, and whose boxes are checked for their own class.

    Without that, the cells round a box's centre would be pulled towards what the parent saw there.
    """
    spots = from_polygons(np.array([each.area for each in sample.rejected], object))
    outlines = shapely.polygons(corners(sample.boxes))
    own = [Checked(shapely.multipolygons(outlines[sample.names == n]), frozenset([n])) for n in np.unique(sample.names)]
    return dataclasses.replace(
        sample,
        boxes=np.concatenate([sample.boxes, spots]),
        names=np.concatenate([sample.names, np.full(len(spots), REJECTED)]),
        difficult=np.concatenate([sample.difficult, np.zeros(len(spots), bool)]),
        checked=(*sample.checked, *own),
        outlines=None,
    )


def _as_seen_by(model: Model, sample: Sample) -> Sample:
    """Return a sample at the resolution at which `aqe detect` will show its raster to the model."""
    if sample.view or not sample.gsd_m:
        return sample
    with open_for(sample.path, model, Options(), Silence()) as scene:
        view = scene.view
    if not view.gsd_m or is_same_gsd(view.gsd_m, sample.gsd_m):
        return sample
    scale = sample.gsd_m / view.gsd_m
    left, top, width, height = (round(edge * scale) for edge in sample.window)
    return dataclasses.replace(
        sample,
        view=view,
        window=(left, top, width, height),
        boxes=sample.boxes * (scale, scale, scale, scale, 1),
        checked=tuple(Checked(shapely.transform(area, lambda xy: xy * scale), names) for area, names in sample.checked),
        gsd_m=view.gsd_m,
        outlines=None,
    )
