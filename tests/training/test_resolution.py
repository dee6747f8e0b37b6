"""Labels are learnt and scored at the resolution at which detection will read their imagery."""

import dataclasses

import msgspec
import numpy as np
import pytest
import shapely
from affine import Affine

import aqe_engine
from aqe_engine.imagery.scene import Scene, open_scene
from aqe_engine.models.card import Card, ObjectClass
from aqe_engine.models.catalogue import find_model
from aqe_engine.options import Options
from aqe_engine.reporting import Silence
from aqe_engine.store.reader import read_runs
from aqe_training.evaluation.search import search_samples
from aqe_training.retraining.child import child_card
from aqe_training.retraining.fine_tuning import branches_to_train
from aqe_training.sample import Checked, Sample, as_searched, measured
from support.command import succeeds
from support.matching import layer
from support.models import copy_of_fast
from support.places import SAMPLE
from support.rasters import Ground, sample

FAST = find_model("fast")


def labelled(path, sides_px, gsd_m, side_px=200):
    """Return a sample with a box of each class in `sides_px`."""
    boxes = np.array([(100, 60, *sides, 0) for sides in sides_px.values()], float)
    checked = (Checked(shapely.box(0, 0, side_px, side_px), frozenset(sides_px)),)
    window = (0, 0, side_px, side_px)
    return Sample(
        "a", "a", str(path), None, window, boxes, np.array([*sides_px]), np.zeros(len(boxes), bool), checked, gsd_m
    )


def write_grey(path, gsd_m=None):
    """Write a raster with one white box, 40 x 20 px at (1100, 1060). Without `gsd_m` it is a picture."""
    values = np.full((3, 1200, 1200), 140, np.uint8)
    values[:, 1050:1070, 1080:1120] = 250
    place = (Affine(gsd_m, 0, 500_000, 0, -gsd_m, 5e6), "EPSG:32631") if gsd_m else (None, None)
    return Ground(values, *place).write(path)


@pytest.mark.parametrize("kind", ["raster", "picture", "review"])
@pytest.mark.parametrize("wanted_m", [0.035, 0.1013, 0.2])
def test_boxes_stay_on_their_objects_at_any_resolution(kind, wanted_m, tmp_path):
    path = write_grey(tmp_path / "a.tif", None if kind == "picture" else 0.05)
    given = dataclasses.replace(labelled(path, {"ship": (40, 20)}, 0.05), window=(1000, 1000, 200, 200))
    if kind == "review":
        with open_scene(path, gsd_m=0.25, report=Silence()) as scene:
            given = dataclasses.replace(
                given, view=scene.view, window=(200, 200, 40, 40), boxes=given.boxes / 5, gsd_m=0.25
            )
    card = Card(name="a", classes=(ObjectClass("ship", gsd_m=(wanted_m, wanted_m)),))
    (seen,) = as_searched(measured([given]), card)
    rows, columns = np.nonzero(seen.pixels()[..., 0] > 195)
    assert seen.boxes[0, :2] == pytest.approx([columns.mean() + 0.5, rows.mean() + 0.5], abs=0.6)
    assert seen.boxes[0, 2:4] == pytest.approx([np.ptp(columns) + 1, np.ptp(rows) + 1], abs=1.1)
    assert seen.boxes[0, 2] == pytest.approx(2 / wanted_m, rel=0.02)


def test_small_things_get_a_finer_range_and_a_branch_of_their_own(tmp_path):
    sides_px = {"car": (90, 36), "panel": (34, 20), "hatch": (40, 24)}
    samples = measured([labelled(write_grey(tmp_path / "a.tif"), sides_px, 0.05)])
    card = child_card("child", FAST, sorted(sides_px), samples)
    ranges = {each.name: each.gsd_m for each in card.classes[len(FAST.card.classes) :]}
    assert ranges == {"panel": (0.047, 0.061), "hatch": (0.047, 0.061), "car": FAST.card.gsd_m}
    small, large = branches_to_train(card, FAST.card, sorted(sides_px), samples)
    assert small.samples[0].boxes[:, 2].tolist() == [34, 40]
    assert large.samples[0].boxes[:, 2] == pytest.approx([4.5 / np.sqrt(np.prod(FAST.card.gsd_m))], rel=0.02)


@pytest.mark.parametrize(("native_m", "expected"), [(None, None), (0.9, (0.46, 0.6))])
def test_a_new_class_records_the_resolution_of_coarse_imagery_and_none_of_bare_pictures(native_m, expected, tmp_path):
    samples = measured([labelled(write_grey(tmp_path / "a.tif"), {"barn": (40, 20)}, native_m)])
    assert child_card("child", FAST, ["barn"], samples).classes[-1].gsd_m == expected


def test_a_picture_is_scored_at_the_scale_that_its_labels_state(tmp_path):
    path = Ground(sample().in_bytes().values, None, None).write(tmp_path / "a.png")
    succeeds("detect", path, "-o", tmp_path / "dota", "--format", "dota", "--gsd", 0.5)
    detected = np.loadtxt(tmp_path / "dota" / "a.txt", usecols=range(8)).reshape(-1, 4, 2).mean(1)
    (found,) = search_samples(
        FAST, [labelled(path, {"ship": (9, 9)}, 0.5, 600)], Options(candidate_score=0.3), Silence()
    )
    assert found["box"][:, :2] == pytest.approx(detected, abs=0.01)


def test_a_review_is_scored_at_each_classs_own_resolution(tmp_path):
    """The review records one grid, which is not that of the finer class."""
    name = aqe_engine.detect(SAMPLE)["class"].mode()[0]
    ranges = dict.fromkeys(FAST.card.names, (0.7, 0.7)) | {name: (0.35, 0.35)}
    classes = [msgspec.to_builtins(each) | {"gsd_m": ranges[each.name]} for each in FAST.card.classes]
    model = find_model(copy_of_fast(tmp_path / "model", classes=classes))
    counts = succeeds("detect", SAMPLE, "--model", model.folder, "-o", tmp_path / "a.gpkg")["counts"]
    (run,) = read_runs(tmp_path / "a.gpkg").values()
    with Scene(SAMPLE, run.view) as scene:
        given = dataclasses.replace(labelled(SAMPLE, {name: (9, 9)}, 0.7, scene.width), view=run.view)
    (found,) = search_samples(model, [given], Options(candidate_score=0.3), Silence())

    xs, _ = scene.transform @ tuple(found["box"][:, :2].T)
    assert (run.view.gsd_m, counts[name] > 0) == (0.7, True)
    assert sorted(xs) == pytest.approx(sorted(layer(tmp_path / "a.gpkg").centroid.x), abs=0.01)
