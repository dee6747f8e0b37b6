"""Chips, and what the second look makes of the bundled model's boxes and of other models'."""

import numpy as np
import pytest

import aqe_engine
from aqe_engine.backends.loading import load_second_look
from aqe_engine.backends.torch_backend import TorchLook
from aqe_engine.geometry.boxes import DETECTION, THETA, frame_difference, respelt
from aqe_engine.geometry.overlap import rotated_iou
from aqe_engine.imagery.chips import CHIP_PX, OBJECT_PX, Held, cut_chips
from aqe_engine.imagery.scene import Scene, open_scene
from aqe_engine.imagery.view import View
from aqe_engine.inference.second_look import Refiner, long_side_first
from aqe_engine.inference.tile_detector import TileDetector
from aqe_engine.inference.tiling import Tile
from aqe_engine.models.catalogue import find_model
from aqe_engine.models.folder import LOOK_GRAPH, LOOK_WEIGHTS
from aqe_engine.options import Options
from support.command import fails, succeeds
from support.matching import layer
from support.models import copy_of_fast
from support.places import SAMPLE
from support.rasters import noise


@pytest.fixture(scope="module")
def scene():
    with open_scene(SAMPLE, find_model("fast").card.gsd_m) as opened:
        yield opened


@pytest.fixture(scope="module")
def first_look(scene):
    detector = TileDetector(scene, find_model("fast"), Options(second_look=False, min_score=0.4), "cpu")
    found = detector([Tile(0, 0, 896, 896, (0, 0, 896, 896), 1)]).detections
    assert len(found) > 20
    return found


def test_a_chip_shows_its_box_level_and_pointing_right(tmp_path):
    ground = noise(3, 200, 200, low=1, high=9)
    ground.values[0, 60:116, 90:118] = 255
    ground.values[1, 60:88, 90:118] = 255  # the front half, which is to the north
    with Scene(ground.write(tmp_path / "a.tif"), View((1, 2, 3))) as opened:
        (chip,) = cut_chips(opened, np.array([[104, 88, 56, 28, -np.pi / 2]]))
    middle = CHIP_PX // 2
    expected = np.zeros((CHIP_PX, CHIP_PX, 3), bool)
    rows = slice(middle - OBJECT_PX // 4, middle + OBJECT_PX // 4)
    expected[rows, middle - OBJECT_PX // 2 : middle + OBJECT_PX // 2, 0] = True
    expected[rows, middle : middle + OBJECT_PX // 2, 1] = True
    assert ((chip > 128) == expected).all()


def test_a_chip_depends_neither_on_the_window_held_nor_on_the_other_boxes(scene):
    random = np.random.default_rng(0)
    lengths = np.exp(random.uniform(2, 6, 40))
    centres = random.uniform(-20, scene.width + 20, (40, 2))
    boxes = np.column_stack([centres, lengths, lengths / 2, random.uniform(0, np.pi, 40)])
    held = Held(224, 96, scene.read(224, 96, 512, 512))
    alone = np.concatenate([cut_chips(scene, box[None], held) for box in boxes])
    assert (cut_chips(scene, boxes) == alone).all()


def test_the_spelling_of_a_box_changes_nothing(scene, first_look):
    refine = Refiner(find_model("fast"), "cpu")
    turned = first_look.copy()
    turned["box"] = respelt(turned["box"], np.arange(len(turned)) % 4)
    expected, found = refine(first_look, scene, None), refine(turned, scene, None)
    assert np.allclose(found["box"], expected["box"], atol=0.05)
    assert np.allclose(found["score"], expected["score"], atol=0.01)


def test_a_turned_box_is_turned_back_and_one_on_bare_ground_sinks(scene, first_look):
    refine = Refiner(find_model("fast"), "cpu")
    turned = first_look.copy()
    turned["box"][:, THETA] += 0.15
    left = frame_difference(refine(turned, scene, None)["box"][:, THETA], first_look["box"][:, THETA])
    assert np.median(np.abs(left)) < 0.11

    elsewhere = first_look.copy()
    elsewhere["box"][:, :2] = elsewhere["box"][:, 1::-1]
    on_objects, on_bare_ground = (refine(each, scene, None)["score"] for each in (first_look, elsewhere))
    assert np.mean(on_bare_ground < 0.9 * on_objects) > 0.8


def test_torch_and_onnx_runtime_agree(scene, first_look):
    model = find_model("fast")
    boxes = long_side_first(first_look["box"])
    chips = cut_chips(scene, boxes)
    expected = TorchLook(model.folder / LOOK_WEIGHTS, len(model.card.classes), "cpu")(chips, boxes[:, 2:4])
    found = load_second_look(model, "cpu")(chips, boxes[:, 2:4])
    assert np.abs(found["scores"] - expected["scores"]).max(1).mean() < 0.02
    assert rotated_iou(found["box"], expected["box"]).mean() > 0.97


def test_a_model_without_a_second_look_gets_headings_and_keeps_its_boxes(tmp_path):
    model = copy_of_fast(tmp_path / "older", rename={"large-vehicle": "lorry"}, second_look=None)
    plain = aqe_engine.detect(SAMPLE, model=model, second_look=False)
    found = aqe_engine.detect(SAMPLE, model=model)
    assert plain["heading_deg"].isna().all()
    assert set(found.dropna(subset="heading_deg")["class"]) - {"ship"} == {"small-vehicle"}
    assert found[["class", "score", "angle_sigma_deg"]].equals(plain[["class", "score", "angle_sigma_deg"]])
    assert (found.intersection(plain).area / plain.area).min() > 0.999


def test_results_with_borrowed_headings_carry_the_lenders_terms(tmp_path):
    model = copy_of_fast(tmp_path / "own", second_look=None, terms="")
    for option, is_borrowed in (("--second-look", True), ("--no-second-look", False)):
        succeeds("detect", SAMPLE, "-o", tmp_path / "a.gpkg", "--overwrite", "--model", model, option)
        (card,) = layer(tmp_path / "a.gpkg", "runs")["card"]
        assert ("non-commercial" in str(card)) == is_borrowed


def test_a_box_without_a_sigma_is_given_one(scene, first_look, tmp_path):
    model = copy_of_fast(tmp_path / "other", second_look=None, architecture={"angle": "regression"})
    refine = Refiner(find_model(model), "cpu")
    bare = np.array(first_look, DETECTION)
    bare["sigma_rad"] = np.nan
    assert 0.6 < np.median(refine(bare, scene, None)["sigma_rad"] / first_look["sigma_rad"]) < 1.6


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:-9])])
def test_a_damaged_second_look_is_named(damage, tmp_path):
    model = copy_of_fast(tmp_path / "broken")
    damage(model / LOOK_GRAPH)
    assert f"{LOOK_GRAPH} is damaged" in fails("detect", SAMPLE, "-o", tmp_path / "a.gpkg", "--model", model)
