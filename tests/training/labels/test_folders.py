"""Finding images, splits and classes in a folder, and lining pixel labels up with what is read."""

import json
import subprocess
import sys

import cv2
import numpy as np
import pytest
import rasterio
from PIL import Image, ImageOps
from rasterio.features import rasterize

from aqe_engine.errors import AqeError
from aqe_engine.reporting import Reporter, Silence
from aqe_training.labels import read_labels
from aqe_training.labels.picture import place_of
from support.forms import GEOMETRIES
from support.places import reference
from support.rasters import Ground
from support.reviews import assert_boxes, boxes_on_scene, polygon

DOTA, YOLO = "2 2 12 2 12 8 2 8 {} 0\n", "{} 0.1 0.1 0.6 0.1 0.6 0.4 0.1 0.4\n"
PICTURE = cv2.imencode(".png", np.zeros((20, 20), np.uint8))[1].tobytes()


def lay_out(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(PICTURE if content is None else content.encode())
    return folder


def labelled(image_pattern, label_pattern, **stems):
    files = {image_pattern.format(split, stem): None for split, stem in stems.items()}
    return files | {label_pattern.format(split, stem): YOLO.format(1) for split, stem in stems.items()}


def coco(stem):
    categories = [{"id": 1, "name": "plane"}, {"id": 2, "name": "no"}]
    annotations = [{"image_id": 1, "category_id": 2, "bbox": [2, 2, 10, 6]}]
    images = [{"id": 1, "file_name": f"{stem}.png"}]
    return json.dumps({"images": images, "categories": categories, "annotations": annotations})


SPLITS = {"train": "a", "val": "b", "test": "c"}
NAMES = "names: [plane, no]\n"
LAYOUTS = {
    "split folders": labelled("{}/images/{}.png", "{}/labels/{}.txt", train="a", valid="b", test="c")
    | {"data.yaml": f"train: ../train/images\nval: ../valid/images\n{NAMES}", "README.txt": "Made on 1 2 3"},
    "splits inside": labelled("images/{}/{}.PNG", "labels/{}/{}.txt", Train="a", val2017="b", test="c")
    | {"classes.txt": "plane\r\nno\r\n\r\n", "__MACOSX/labels/._a.txt": "x"},
    "another machine's paths": labelled("{}/{}.png", "{}/{}.txt", north="a", south="b", east="c")
    | {"set.yaml": f"train: C:\\sets\\north\nval: [/content/south]\ntest: east\n{NAMES}"},
    "classes.yaml": labelled("{}/{}.png", "{}/{}.txt", train="a", val="b", test="c")
    | {"classes.yaml": "0: plane\n1: no"},
    "coco": {"train2017/a.png": None, "val2017/b.png": None, "test2017/c.png": None}
    | {f"annotations/instances_{split}2017.json": coco(stem) for split, stem in SPLITS.items()},
    "roboflow's coco": {f"{split}/{stem}.png": None for split, stem in SPLITS.items()}
    | {f"{split}/_annotations.coco.json": coco(stem) for split, stem in SPLITS.items()},
    "lists of images": labelled("images/{1}.png", "labels/{1}.txt", train="a", val="b", test="c")
    | {"data.yaml": f"val: v.txt\ntest: t.txt\n{NAMES}", "v.txt": "./images/b.png\n", "t.txt": "images/c.png"},
    "image sets": labelled("AllImages/{1}.png", "Annotations/{1}.txt", train="a", val="b", test="c")
    | {"obj.names": "plane\nno", "ImageSets/Main/val.txt": "b\n", "ImageSets/Main/test.txt": "c\n"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_declared_splits_and_classes_are_kept_and_the_test_split_is_not_used(tmp_path, layout):
    train, val, classes, _ = read_labels(lay_out(tmp_path, LAYOUTS[layout]), Silence())
    assert ([each.name for each in train], [each.name for each in val], classes) == (["a"], ["b"], ("plane", "no"))
    assert_boxes(boxes_on_scene(val), [("no", (7, 5, 10, 6, 0))])


def test_one_split_can_be_named_alone(tmp_path):
    lay_out(tmp_path, LAYOUTS["split folders"])
    train, val, classes, _ = read_labels(tmp_path / "test", Silence())
    assert ([each.name for each in train], val, classes) == (["c"], [], ("plane", "no"))
    assert len(read_labels(tmp_path / "data.yaml", Silence()).val) == 1


def test_images_of_one_name_get_the_labels_of_their_own_split(tmp_path):
    files = {"images/train/a.png": None, "images/val/a.png": None, "masks/val/a.png": None}
    files |= {"labels/train/a.txt": DOTA.format("Small_Vehicle"), "labels/val/a.txt": DOTA.format("small-vehicle") * 2}
    (train,), (val,), classes, _ = read_labels(lay_out(tmp_path, files), Silence())
    assert (len(train.boxes), len(val.boxes), val.path) == (1, 2, str(tmp_path / "images/val/a.png"))
    assert len(classes) == 1 and {*train.names, *val.names} == {*classes}


@pytest.mark.parametrize("tool", ["cvat", "coco"])
def test_a_subset_names_the_folder_of_its_images(tmp_path, tool):
    images = "".join(f'<image name="a.png" subset="{subset}"/>' for subset in ("Train", "Validation"))
    labels = {
        "cvat": {"annotations.xml": f"<annotations>{images}</annotations>"},
        "coco": {f"annotations/instances_{split}.json": coco("a") for split in ("train", "val")},
    }
    files = {"images/Train/a.png": None, "images/Validation/a.png": None} | labels[tool]
    (train,), (val,), _, _ = read_labels(lay_out(tmp_path, files), Silence())
    assert [train.path, val.path] == [str(tmp_path / name) for name in list(files)[:2]]


def test_one_coco_file_finds_its_images_beside_its_folder(tmp_path):
    lay_out(tmp_path, LAYOUTS["coco"])
    assert [each.name for each in read_labels(tmp_path / "annotations/instances_val2017.json", Silence()).val] == ["b"]


def test_label_studios_own_numbers_for_classes_are_kept(tmp_path):
    notes = json.dumps({"categories": [{"id": "1", "name": "ship"}, {"id": 0, "name": "plane"}]})
    files = {"images/a.png": None, "labels/a.txt": YOLO.format(1), "classes.txt": "ship\nplane\n", "notes.json": notes}
    assert read_labels(lay_out(tmp_path, files), Silence()).train[0].names.tolist() == ["ship"]


def test_a_resolution_may_be_kept_apart_from_the_labels(tmp_path):
    meta = "acquisition dates:2014-05-01\nimagesource:GF\ngsd:0.8\n"
    files = {"images/a.png": None, "labelTxt/a.txt": DOTA.format("ship"), "meta/a.txt": meta}
    assert read_labels(lay_out(tmp_path, files), Silence()).train[0].gsd_m == 0.8


def arcgis(mode):
    classes = [{"Value": 1, "Name": "ship"}, {"Value": 2, "Name": "plane"}]
    definition = json.dumps({"MetaDataMode": mode, "Classes": classes})
    return {"images/000.png": None, "esri_model_definition.emd": definition, "map.txt": "images\\000.png  labels\\000"}


ARCGIS_BOX = "<bndbox><xmin>2</xmin><ymin>2</ymin><xmax>12</xmax><ymax>8</ymax></bndbox>"


@pytest.mark.parametrize(
    ("mode", "name", "text"),
    [
        ("PASCAL_VOC_rectangles", "000.xml", f"<annotation><object><name>2</name>{ARCGIS_BOX}</object></annotation>"),
        ("KITTI_rectangles", "000.txt", " 2 0 0 0 2.00 2.00 12.00 8.00 0 0 0 0 0 0 0\r\n"),
    ],
)
def test_arcgis_chips_are_named_from_their_model_definition(tmp_path, mode, name, text):
    samples, _, classes, _ = read_labels(lay_out(tmp_path, arcgis(mode) | {f"labels/{name}": text}), Silence())
    assert_boxes(boxes_on_scene(samples), [("plane", (7, 5, 10, 6, 0))])
    assert classes == ("ship", "plane")


def test_arcgis_masks_keep_each_objects_orientation(tmp_path):
    lay_out(tmp_path, arcgis("RCNN_Masks"))
    cv2.imwrite(str(tmp_path / "images/000.png"), np.zeros((100, 200), np.uint8))
    boxes = {"plane": [(40, 50, 50, 20, 0.6), (120, 50, 40, 16, 0)], "ship": [(170, 50, 40, 16, 2)]}
    for name, objects in boxes.items():
        (tmp_path / "labels" / name).mkdir(parents=True)
        mask = rasterize([(polygon(box), value) for value, box in enumerate(objects, 1)], (100, 200), dtype="uint8")
        cv2.imwrite(str(tmp_path / "labels" / name / "000.tif"), mask)
    expected = [(name, box) for name, objects in boxes.items() for box in objects]
    assert_boxes(boxes_on_scene(read_labels(tmp_path, Silence()).train), expected, tolerance_px=0.5)


def test_an_empty_label_file_is_background_and_a_missing_one_is_not(tmp_path, caplog):
    files = {"a.png": None, "a.txt": DOTA.format("ship") + "1 1 5 5 5 5 1 1 ship 0", "b.png": None, "b.txt": ""}
    a, b = read_labels(lay_out(tmp_path, files | {"c.png": None}), Reporter()).train
    assert (len(a.boxes), len(b.boxes), b.checked[0].classes) == (1, 0, {"ship"})
    assert "c.png" in caplog.text and "no area" in caplog.text


SHIP = DOTA.format("ship")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.png": None, "a.txt": SHIP, "lost.txt": SHIP}, "lost.txt labels the image lost, which is not in or under"),
        ({"a.png": None, "v1/a.txt": SHIP, "v2/a.txt": SHIP}, "labelled twice"),
        ({"a.png": None, "a.jpg": None, "a.txt": SHIP}, "could label .* or "),
        ({"a.png": "not a picture", "a.txt": SHIP}, "a.png cannot be read as a raster"),
        ({"a.png": None, "a.txt": YOLO.format(0)}, "class 0 has no name"),
        ({"a.png": None, "a.txt": SHIP, "data.yaml": "names:\n\t0: a"}, "not valid YAML: .* at line 2, column 1"),
        ({"a.png": None, "a.txt": SHIP, "data.yaml": "names: [a, '']"}, "must be a list of class names"),
        ({"x/classes.txt": "a", "y/classes.txt": "b"}, "list different classes"),
        ({"test/a.png": None, "test/a.txt": SHIP}, "only a test split"),
        ({"a.png": None, "notes.txt": "Flown in May"}, "holds no labels in a known format"),
        (arcgis("Classified_Tiles"), "Classified_Tiles, which do not tell one object from the next"),
        ({}, "holds no labels in a known format"),
    ],
)
def test_a_bad_folder_is_explained(tmp_path, files, message):
    with pytest.raises(AqeError, match=message):
        read_labels(lay_out(tmp_path, files), Silence())


@pytest.mark.parametrize(
    ("orientation", "frame", "states_size"),
    [*((n, "shown", False) for n in range(2, 9)), (6, "shown", True), (6, "stored", True), (8, "stored", False)],
)
def test_labels_lie_on_a_picture_that_exif_turns(tmp_path, orientation, frame, states_size):
    stored = Image.new("L", (160, 80))
    stored.paste(255, (104, 8, 144, 24))
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored.save(tmp_path / "a.jpg", exif=exif, quality=100)
    with Image.open(tmp_path / "a.jpg") as saved:
        seen = stored if frame == "stored" else ImageOps.exif_transpose(saved)
    left, top, right, bottom = seen.point(lambda value: 255 * (value > 128)).getbbox()
    size = f'width="{seen.width}" height="{seen.height}"' if states_size else ""
    box = f'<box label="ship" xtl="{left}" ytl="{top}" xbr="{right}" ybr="{bottom}"/>'
    (tmp_path / "x.xml").write_text(f'<annotations><image name="a.jpg" {size}>{box}</image></annotations>')
    (sample,) = read_labels(tmp_path, Silence()).train
    rows, columns = np.nonzero(sample.pixels()[..., 0] > 128)
    bright = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert [*sample.outlines[0].min(0), *sample.outlines[0].max(0)] == pytest.approx(bright)


@pytest.mark.parametrize(
    ("stem", "place"),
    [
        ("P0110_1536_0", "P0110"),
        ("P0110__1024__824___0", "P0110"),
        ("town__1__0___824", "town"),
        ("tile_11_jpg.rf.3574ff414c", "tile_11"),
        ("P0110_0_512_png.rf.3574ff414c", "P0110"),
        ("IMG_2024_0001", "IMG_2024_0001"),
    ],
)
def test_crops_and_copies_share_their_scenes_place(stem, place):
    assert place_of(stem) == place


@pytest.mark.parametrize("form", ["degrees", "non-square", "south-up", "east-left", "sheared", "gcps"])
def test_pixel_labels_line_up_with_a_georeferenced_image(tmp_path, form):
    GEOMETRIES[form](Ground(np.full((1, 300, 300), 20, np.uint8)), tmp_path / "a")
    with rasterio.open(tmp_path / "a.tif", "r+") as file:
        file.write(np.full((1, 30, 60), 250, np.uint8), window=((100, 130), (120, 180)))
    (tmp_path / "a.txt").write_text("120 100 180 100 180 130 120 130 ship 0")
    (sample,) = read_labels(tmp_path, Silence()).train
    with sample.scene() as scene:
        assert (sample.window, sample.gsd_m) == ((0, 0, scene.width, scene.height), scene.view.gsd_m)
    rows, columns = np.nonzero(sample.pixels()[..., 0] > 135)
    assert (columns.mean() + 0.5, rows.mean() + 0.5) == pytest.approx(sample.outlines[0].mean(0), abs=0.5)
    assert len(rows) == pytest.approx(cv2.contourArea(sample.outlines[0].astype("f4")), rel=0.06)


def test_a_huge_image_is_cut_into_windows_that_hold_each_box_once(tmp_path):
    Ground(np.zeros((1, 6000, 6000), np.uint8), None, None).write(tmp_path / "a.tif", sparse_ok=True)
    (tmp_path / "a.txt").write_text("1990 10 2010 10 2010 20 1990 20 ship 0\n5000 10 5020 10 5020 20 5000 20 ship 0")
    samples = read_labels(tmp_path, Silence()).train
    assert len(samples) == 9 and max(max(each.window[2:]) for each in samples) < 2200
    assert_boxes(boxes_on_scene(samples), [("ship", (2000, 15, 20, 10, 0)), ("ship", (5010, 15, 20, 10, 0))])


def test_pixel_formats_and_scoring_need_neither_torch_nor_geopandas(tmp_path):
    lay_out(tmp_path, LAYOUTS["split folders"])
    script = (
        "import sys, pathlib; sys.modules.update(torch=None, pyogrio=None, geopandas=None)\n"
        "import aqe_training.evaluation.calibration, aqe_training.labels.split, aqe_engine.reporting as r\n"
        "print(len(aqe_training.labels.read_labels(pathlib.Path(sys.argv[1]), r.Silence()).val))"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True).stdout == "1\n"


def test_a_real_roboflow_export():
    train, val, classes, _ = read_labels(reference("data/solar"), Silence())
    assert (len(train), len(val), classes) == (73, 10, ("solar panel",))
    assert sum(len(each.boxes) for each in val) == 234
