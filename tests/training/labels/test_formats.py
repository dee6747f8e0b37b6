"""Every pixel format gives the same box, however it was saved, and names what it cannot read."""

import csv
import io
import json
import math
import shutil

import cv2
import numpy as np
import pytest
import shapely

from aqe_engine.errors import AqeError
from aqe_engine.reporting import Reporter, Silence
from aqe_training.labels import read_labels
from support.places import reference
from support.reviews import assert_boxes, boxes_on_scene

# A 50 x 20 box at (100, 60), turned clockwise by the angle of a 3-4-5 triangle, in a 200 x 100 picture.
TURN = math.atan2(3, 4)
BOX = (100, 60, 50, 20, TURN)
POINTS = [(86, 37), (126, 67), (114, 83), (74, 53)]
DOTA = "86 37 126 67 114 83 74 53"
YOLO = "0.43 0.37 0.63 0.67 0.57 0.83 0.37 0.53"
CORNERS = "".join(
    f"<x_{at}>{x}</x_{at}><y_{at}>{y}</y_{at}>"
    for at, (x, y) in zip(("left_top", "right_top", "right_bottom", "left_bottom"), POINTS, strict=True)
)


def voc(shape, width=200):
    size = f"<size><width>{width}</width><height>100</height></size>"
    return f"<annotation>\n{size}\n<object><name>ship</name>{shape}</object>\n</annotation>"


def cvat(shape):
    return f'<annotations>\n<image name="shots/a.png" width="200" height="100">{shape}</image>\n</annotations>'


def anylabeling(kind, points):
    shape = {"label": "ship", "shape_type": kind, "points": points}
    return json.dumps({"shapes": [shape], "imagePath": "..\\a.png", "imageWidth": 200, "imageHeight": 100}, indent=1)


def label_studio(*regions, answers=1):
    result = [{"id": "r", "original_width": 200, "original_height": 100, **region} for region in regions]
    task = {"data": {"image": "/data/upload/1/0a1b2c3d-a.png"}, "annotations": [{"result": result}] * answers}
    return json.dumps([task], indent=1)


def coco(**item):
    categories = [{"id": 0, "name": "boats"}, {"id": 1, "name": "ship", "supercategory": "boats"}]
    images = [{"id": 3, "file_name": "images\\0a1b2c3d-a.png", "width": 200, "height": 100}]
    annotations = [{"id": 7, "image_id": 3, "category_id": 1, "segmentation": [], **item}]
    return json.dumps({"images": images, "categories": categories, "annotations": annotations}, indent=1)


def table(separator):
    text = io.StringIO()
    writer = csv.DictWriter(text, sorted(FLAT), delimiter=separator, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writeheader()
    writer.writerows([{"photo": "/data/unlabelled.png"}, FLAT | {"label": json.dumps(FLAT["label"])}])
    return text.getvalue()


def points_as(template, first=1):
    return "".join(template.format(n=n, x=x, y=y) for n, (x, y) in enumerate(POINTS, first))


DEGREES = math.degrees(TURN)
RECTANGLE = {"x": 43, "y": 37, "width": 25, "height": 20, "rotation": DEGREES}
ELLIPSE = {"x": 50, "y": 60, "radiusX": 12.5, "radiusY": 10, "rotation": DEGREES, "ellipselabels": ["ship"]}
SIZE = {"original_width": 200, "original_height": 100}
FLAT = {
    "annotation_id": 1,
    "annotator": "a@example.org",
    "photo": "/data/upload/1/0a1b2c3d-a.png",
    "label": [SIZE | RECTANGLE | {"rectanglelabels": ["ship"]}],
}
BBOX = [75, 50, 50, 20]
UNTURNED = "<bndbox><xmin>75</xmin><ymin>50</ymin><xmax>125</xmax><ymax>70</ymax></bndbox>"
UNTURNED_RING = [75, 50, 125, 50, 125, 70, 75, 70]
CVAT_BOX = 'label="ship" xtl="75" ytl="50" xbr="125" ybr="70"'
ROBNDBOX = "<robndbox><cx>100</cx><cy>60</cy><w>50</w><h>20</h><angle>{}</angle></robndbox>"
NUMBERED = "<x{n}>{x}</x{n}><y{n}>{y}</y{n}>"
RING = points_as("<point>{x},{y}</point>") + "<point>86,37</point>"
FORMATS = {
    "dota": ("a.txt", f"imagesource:GoogleEarth\ngsd:0.25\n{DOTA} ship 0\n"),
    "yolo": ("a.txt", f"0 {YOLO}\n"),
    "hrsc": (
        "a.xml",
        "<HRSC_Image>\n<HRSC_Objects><HRSC_Object><mbox_cx>100</mbox_cx><mbox_cy>60</mbox_cy><mbox_w>50</mbox_w>"
        f"<mbox_h>20</mbox_h><mbox_ang>{TURN}</mbox_ang></HRSC_Object></HRSC_Objects>\n</HRSC_Image>",
    ),
    "dior-r": ("a.xml", voc(f"<robndbox>{CORNERS}</robndbox>")),
    "rolabelimg": ("a.xml", voc(ROBNDBOX.format(TURN))),
    "cvat's voc": (
        "a.xml",
        voc(f"{UNTURNED}<attributes><attribute><name>rotation</name><value>{DEGREES}</value></attribute></attributes>"),
    ),
    "voc, rotation as a child": ("a.xml", voc(f"{UNTURNED}<rotation>{DEGREES}</rotation>")),
    "voc, rotation as an attribute": ("a.xml", voc(UNTURNED.replace("<bndbox>", f'<bndbox rotation="{DEGREES}">'))),
    "voc, corners in the bndbox": ("a.xml", voc(f"<bndbox>{points_as(NUMBERED, 0)}</bndbox>")),
    "voc, a polygon as text": ("a.xml", voc(f"{UNTURNED}<polygon>{DOTA}</polygon>")),
    "ssdd": ("a.xml", voc(f"{UNTURNED}<rotated_bndbox><theta>53</theta>{points_as(NUMBERED)}</rotated_bndbox>")),
    "dronevehicle": ("a.xml", voc(f"<polygon>{points_as(NUMBERED)}</polygon>")),
    "labelme's xml": ("a.xml", voc(f"<polygon>{points_as('<pt><x>{x}</x><y>{y}</y></pt>')}</polygon>")),
    "fair1m": (
        "a.xml",
        voc(f"<points>{RING}</points>").replace(
            "<name>ship</name>", "<possibleresult><name>ship</name></possibleresult>"
        ),
    ),
    "yolo in pixels": ("a.txt", f"0 {DOTA}\n"),
    "yolo polygon": ("a.txt", f"0 {YOLO} 0.4 0.45 0.43 0.37\n"),
    "coco polygon": ("x.json", coco(bbox=[74, 37, 52, 46], segmentation=[[*sum(POINTS, ()), 80, 45]])),
    "coco in two parts": ("x.json", coco(segmentation=[[86, 37, 74, 53, 90, 50], [126, 67, 114, 83, 110, 70]])),
    "coco from cvat": ("x.json", coco(bbox=BBOX, attributes={"occluded": False, "rotation": DEGREES})),
    "coco, bbox repeated": ("x.json", coco(bbox=BBOX, segmentation=[UNTURNED_RING], rotation=DEGREES)),
    "coco for detectron2": ("x.json", coco(bbox=[100, 60, 50, 20, -DEGREES], bbox_mode=4)),
    "coco from a table": ("x.json", coco(bbox=BBOX, rotation=DEGREES, image_id=3.0, category_id=1.0)),
    "coco with corners": ("x.json", coco(bbox=[74, 37, 52, 46], pointobb=sum(POINTS, ()))),
    "label studio ellipse": ("x.json", label_studio({"type": "ellipselabels", "value": ELLIPSE})),
    "label studio json-min": ("x.json", json.dumps([{"photo": "/data/unlabelled.png", "id": 2}, FLAT])),
    "label studio json-min, labels apart": (
        "x.json",
        json.dumps([FLAT | {"box": [SIZE | RECTANGLE], "label": [SIZE | RECTANGLE | {"labels": ["ship"]}]}]),
    ),
    "label studio csv": ("x.csv", table(",")),
    "label studio tsv": ("x.tsv", table("\t")),
    "x-anylabeling": ("a.json", anylabeling("rotation", POINTS)),
    "labelme polygon": ("a.json", anylabeling("polygon", [*POINTS, (80, 45)])),
    "cvat": (
        "annotations.xml",
        cvat(
            f'<tag label="x"/><box label="ship" xtl="75" ytl="50" xbr="125" ybr="70" rotation="{math.degrees(TURN)}"/>'
        ),
    ),
    "cvat polygon": ("annotations.xml", cvat('<polygon label="ship" points="86,37;126,67;114,83;74,53"/>')),
    "label studio": (
        "export.json",
        label_studio({"type": "rectanglelabels", "value": RECTANGLE | {"rectanglelabels": ["ship"]}}),
    ),
    "label studio, labels apart": (
        "export.json",
        label_studio({"type": "rectangle", "value": RECTANGLE}, {"type": "labels", "value": {"labels": ["ship"]}}),
    ),
}
SAVINGS = {
    "clean": lambda text: text,
    "on Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "with blank lines and tabs": lambda text: "\n" + text.replace("\n", " \n\n").replace("0 ", "0\t"),
}


def read(folder, name, text, report=None):
    cv2.imwrite(str(folder / "a.png"), np.zeros((100, 200, 3), np.uint8))
    (folder / "classes.txt").write_text("ship\n")
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_labels(folder, report or Silence())


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_gives_the_same_box(tmp_path, kind, saving):
    name, text = FORMATS[kind]
    (sample,), val, classes, _ = read(tmp_path, name, SAVINGS[saving](text))
    assert_boxes(boxes_on_scene([sample]), [("ship", BOX)])
    assert (val, classes, sample.window, sample.difficult.tolist()) == ([], ("ship",), (0, 0, 200, 100), [False])
    assert sample.gsd_m == (0.25 if kind == "dota" else None)
    assert [(area.area, names) for area, names in sample.checked] == [(20_000, {"ship"})]


@pytest.mark.parametrize(
    ("ending", "name", "difficult"),
    [
        ("ship", "ship", False),
        ("SHIP 1", "ship", True),
        ("ship 2", "ship", True),
        ("cafe\u0301\xa0boat 0", "café boat", False),
        ("storage tank 0", "storage tank", False),
        ("Boeing 747 0", "Boeing 747", False),
    ],
)
def test_the_end_of_a_dota_line(tmp_path, ending, name, difficult):
    (sample,), _, _, _ = read(tmp_path, "a.txt", f"GSD: null\n{DOTA} {ending}")
    assert (sample.names.tolist(), sample.difficult.tolist()) == ([name], [difficult])


@pytest.mark.parametrize("separator", ",;\t")
def test_icdar_marks_unreadable_text_as_difficult(tmp_path, separator):
    points = f"{DOTA} ".replace(" ", separator)
    (sample,), _, _, _ = read(tmp_path, "gt_a.txt", f"\ufeff{points}1,000 km\r\n{points}###\r\n")
    assert_boxes(boxes_on_scene([sample]), [("text", BOX)] * 2)
    assert sample.difficult.tolist() == [False, True]


def test_oriented_labels_take_the_place_of_their_upright_twins(tmp_path):
    (tmp_path / "Horizontal").mkdir()
    upright = "<bndbox><xmin>74</xmin><ymin>37</ymin><xmax>126</xmax><ymax>83</ymax></bndbox>"
    (tmp_path / "Horizontal" / "a.xml").write_text(voc(upright))
    assert_boxes(boxes_on_scene(read(tmp_path, *FORMATS["dior-r"]).train), [("ship", BOX)])
    (tmp_path / "a.xml").unlink()
    assert_boxes(boxes_on_scene(read_labels(tmp_path, Silence()).train), [("ship", (100, 60, 52, 46, 0))])


def test_upright_corners_are_not_turned_again(tmp_path):
    corners = "<x1>90</x1><y1>35</y1><x2>110</x2><y2>35</y2><x3>110</x3><y3>85</y3><x4>90</x4><y4>85</y4>"
    samples = read(tmp_path, "a.xml", voc(f"<rotated_bndbox><theta>90</theta>{corners}</rotated_bndbox>")).train
    assert_boxes(boxes_on_scene(samples), [("ship", (100, 60, 20, 50, 0))])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "0 0.5 0.6 0.25 0.2"),
        ("a.txt", "ship 0 0 0 75 50 125 70 0 0 0 0 0 0 0"),
        ("a.xml", voc(f"<type>rectangle</type><angle>0.0</angle>{UNTURNED}")),
        ("x.json", coco(bbox=BBOX)),
        ("x.json", coco(segmentation={"size": [100, 200], "counts": [7550, *[20, 80] * 49, 20, 7530]})),
        ("x.json", coco(segmentation={"size": [100, 200], "counts": "n[7d0`2" + "0" * 97 + "jX7"})),
    ],
    ids=["yolo", "kitti", "voc", "coco", "coco mask", "coco packed mask"],
)
def test_a_format_without_angles_gives_upright_boxes_and_says_so(tmp_path, caplog, name, text):
    samples = read(tmp_path, name, text, Reporter()).train
    assert_boxes(boxes_on_scene(samples), [("ship", (100, 60, 50, 20, 0))])
    assert "is turned" in caplog.text


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", f"{DOTA} ship 0\n86 37 126 ship 0", "a.txt, line 2: .* is not a label"),
        ("a.txt", f"{DOTA.replace('86', '86,5')} ship 0", "line 1: '86,5' is not a number"),
        ("a.txt", f"{DOTA.replace('86', 'nan')} ship 0", "line 1: 'nan' is not a number"),
        ("a.txt", f"{DOTA} ship 0.93 1.20", "line 1: .* detections with scores"),
        ("a.txt", f"{DOTA} ship 0.93", "line 1: .* detections with scores"),
        ("a.txt", f"{YOLO} ship 0", "shares of the image"),
        ("a.txt", f"{DOTA} ship 0".encode("utf-16"), "a.txt is not UTF-8"),
        ("a.txt", f"{DOTA} ship 0".encode("utf-16-le"), "a.txt is not UTF-8"),
        ("a.txt", "586 37 626 67 614 83 574 53 ship 0", "lies outside"),
        ("a.txt", "0 2 20 0 30 10 12 12 0", "first or the last may be the class"),
        ("a.txt", f"0 {DOTA}\n0 {YOLO}", "line 2 is in shares .* line 1 in pixels"),
        ("a.txt", "0 100 60 50 20", "two corners, or a corner or the centre"),
        ("a.txt", "0 0.5 0.5 0.1 0.1 0.7", "may be a score, or an angle"),
        ("a.txt", f"0 {YOLO} 0.9", "line 1 has 9 coordinates"),
        ("a.txt", f"\n3 {YOLO}", "line 2: class 3 has no name"),
        ("gt_a.txt", "1,2,3,4,EXIT", "line 1: 'EXIT' is not a number"),
        ("a.xml", FORMATS["dior-r"][1][:-30], "a.xml is not valid XML: .*line 3"),
        ("a.xml", voc("<robndbox><cx>1</cx></robndbox>"), "object 1: a coordinate is missing"),
        ("a.xml", voc(f"<robndbox>{CORNERS}</robndbox>", 400), "400 x 100 pixels, but .* has 200 x 100"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>', "not valid XML"),
        ("a.json", FORMATS["x-anylabeling"][1][:-30], "a.json is not valid: .*line"),
        ("a.json", anylabeling("point", POINTS[:1]), "shape 1 is a point"),
        ("a.json", anylabeling("rotation", "none"), r"not valid: .*shapes\[0\].points"),
        ("a.xml", voc(f"{UNTURNED}<angle>40</angle>"), "object 1 is oriented by `angle` .40."),
        ("a.xml", voc(UNTURNED.replace("<bndbox>", '<bndbox theta="0.6">')), "oriented by `theta`"),
        ("a.xml", voc(f"{UNTURNED}<rbox><a>1</a><b>2</b></rbox>"), "oriented by `rbox`"),
        ("a.xml", voc(f"{UNTURNED}<rotation>left</rotation>"), "'left' is not a number"),
        ("a.xml", voc(ROBNDBOX.format(37)), "cannot be roLabelImg's radians"),
        ("a.xml", voc(f"<coordinate>geodegree</coordinate><points>{RING}</points>"), "not in pixels"),
        ("x.xml", cvat(f'<box {CVAT_BOX}><attribute name="Heading">40</attribute></box>'), "oriented by `heading`"),
        ("x.json", coco(bbox=[100, 60, 50, 20, 0.6]), "annotation 7 is oriented by a fifth value"),
        ("x.json", coco(bbox=[*BBOX, 0.6], segmentation=[UNTURNED_RING]), "a fifth value"),
        ("x.json", coco(bbox=BBOX, obb=[100, 60, 50, 20, 0.6]), "oriented by `obb`"),
        ("x.json", coco(bbox=BBOX, metadata={"angle": 40}), "oriented by `angle`"),
        ("x.json", coco(bbox=BBOX, category_id=9), "annotation 7 has no class"),
        ("x.json", coco(bbox=BBOX, image_id=9), "the image 9, which the file does not list"),
        ("x.json", coco(segmentation={"size": [100, 200], "counts": [5, 10**30]}), "damaged mask"),
        ("x.json", json.dumps([FLAT, FLAT]), "has 2 annotations"),
        ("x.json", json.dumps([FLAT | {"label": [SIZE | {"x": 1, "y": 1}]}]), "is a keypoint"),
        ("x.json", json.dumps([FLAT | {"label": [FLAT["label"][0] | {"x": None}]}]), "a coordinate is missing"),
        ("x.csv", table(",").replace("[{", "x[{"), "x.csv is not valid"),
        ("x.csv", table(",")[:-20], "x.csv is not valid"),
        ("x.xml", cvat('<mask label="ship"/>'), "shape 1 is a mask"),
        ("x.xml", "<annotations><track/></annotations>", "video tracks"),
        ("x.json", label_studio({"type": "vector", "value": RECTANGLE}), "region r is a vector"),
        ("x.json", label_studio(answers=2), "has 2 annotations"),
        ("x.json", label_studio({"type": "rectangle", "value": RECTANGLE}), "region r has no class"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(tmp_path, name, text, message):
    with pytest.raises(AqeError, match=message):
        read(tmp_path, name, text)


@pytest.mark.parametrize(
    ("file", "images", "count", "classes", "first_corner"),
    [
        ("dota/P1888.txt", {"P1888": (557, 712)}, 64, ("large-vehicle", "small-vehicle"), (674, 375)),
        ("dior-r/00001.xml", {"00001": (800, 800)}, 1, ("golffield",), (133, 237)),
        ("icdar2015/gt_img_1.txt", {"img_1": (720, 1280)}, 7, ("text",), (377, 117)),
        ("label-studio/data_obb.json", {}, 23, ("Butterfly",), (62.906, 611.003)),
    ],
)
def test_files_as_their_tools_save_them(tmp_path, file, images, count, classes, first_corner):
    shutil.copy(path := reference(f"data/label-formats/{file}"), tmp_path)
    for task in [] if images else json.loads(path.read_text()):
        region = task["annotations"][0]["result"][0]
        images = images | {task["file_upload"]: (region["original_height"], region["original_width"])}
    for stem, shape in images.items():
        cv2.imwrite(str(tmp_path / f"{stem}.png"), np.zeros(shape, np.uint8))
    samples, _, found, _ = read_labels(tmp_path, Silence())
    assert (len(samples[0].boxes), found) == (count, classes)
    assert samples[0].outlines[0, 0] == pytest.approx(first_corner, abs=0.001)


def test_a_real_hrsc_ship_points_at_its_marked_bow(tmp_path):
    shutil.copy(reference("data/label-formats/hrsc2016/100000006.xml"), tmp_path)
    cv2.imwrite(str(tmp_path / "100000006.bmp"), np.zeros((816, 1172), np.uint8))
    ((_, ship),) = boxes_on_scene(read_labels(tmp_path, Silence()).train)
    assert ship.contains(shapely.Point(143, 776))
