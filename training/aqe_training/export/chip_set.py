"""A folder of training chips with DOTA, YOLO-OBB or COCO labels."""

import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import cv2
import yaml

from aqe_engine.devices import cores
from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import corners, from_front_left
from aqe_engine.imagery.scene import Scene
from aqe_engine.outputs.protection import protected
from aqe_engine.reporting import Reporter
from aqe_engine.staging import staged
from aqe_training.export.chips import Chip, cut_chips
from aqe_training.labels.annotation import Shape
from aqe_training.labels.formats import coco, dota, yolo
from aqe_training.labels.review import Review, read_review
from aqe_training.labels.split import hold_out
from aqe_training.sample import Sample

_OUR_FILES = re.compile(
    r"(images|labels|labelTxt|meta)/.+__x\d+_y\d+\.(png|txt)|annotations/instances_(train|val)\.json"
    r"|data\.yaml|(classes|train|val)\.txt"
)


def write_chip_set(
    path: Path, output: Path, kind: str, report: Reporter, rasters: Sequence[str]
) -> tuple[int, Counter[str]]:
    """Return how many boxes were written, and how many were not, by reason."""
    if output.is_file():
        raise AqeError(f"{output} is a file, and chips need a folder. Choose another name.")
    earlier = {name for name in _files_in(output) if _OUR_FILES.fullmatch(name)}
    _refuse_labels(output, earlier)
    review = read_review(path, report, rasters)
    classes = _classes(review)
    scenes = _named_apart(review).scenes
    chips = [list(cut_chips(scene, frozenset(classes))) for scene in scenes]
    samples = [chip.sample for each in chips for chip in each]
    if not samples:
        raise AqeError(f"{path.name} has nothing to export yet. Accept, correct or add some boxes, or check an area.")
    if not any(each.checked for each in samples):
        report.warning(
            "No ground is checked for every exported class, so the chips show the boxes alone, on black. "
            "Sweep some areas to give them background."
        )

    with staged(output) as folder:
        (folder / "images").mkdir(parents=True)
        for name, text in (_descriptions(samples, classes) | _LABELS[kind](samples, classes)).items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8", newline="\n")
        done = 0
        for reviewed, its_chips in zip(scenes, chips, strict=True):
            with reviewed.whole.scene() as scene, ThreadPoolExecutor(cores()) as pool:
                for _ in pool.map(lambda chip: _write_picture(chip, scene, folder), its_chips):
                    done += 1
                    report.progress("Cutting chips", done, len(samples))
        earlier -= set(_files_in(folder))
    for name in earlier:  # an earlier export's, whose labels may since have been corrected
        (output / name).unlink()
    return sum(len(sample.boxes) for sample in samples), review.left_out


def _refuse_labels(output: Path, earlier: set[str]) -> None:
    """An export writes its pictures last, so a newer list or label file is another data set's, or has been edited."""
    dates = {name: (output / name).stat().st_mtime_ns for name in earlier}
    exported = max((date for name, date in dates.items() if name.endswith(".png")), default=0)
    if edited := sorted(name for name, date in dates.items() if date > exported):
        raise protected(output, f"a data set's own or edited labels, such as {edited[0]}")


def _classes(review: Review) -> tuple[str, ...]:
    """Return the known classes, which keeps their numbers stable, less any that the checked areas are silent about."""
    swept = {name for scene in review.scenes for _, classes in scene.swept for name in classes}
    labelled = {name for scene in review.scenes for name in scene.whole.names.tolist()}
    return tuple(name for name in review.known if not swept or name in swept | labelled)


def _named_apart(review: Review) -> Review:
    """Give the rasters names that differ, and that any file system and any label reader takes."""
    taken = set()
    scenes = []
    for scene in review.scenes:
        name = re.sub(r"[^\w-]", "_", scene.whole.name)
        while name.casefold() in taken:
            name += "_"
        taken.add(name.casefold())
        scenes.append(scene._replace(whole=replace(scene.whole, name=name)))
    return review._replace(scenes=scenes)


def _descriptions(samples: list[Sample], classes: tuple[str, ...]) -> dict[str, str]:
    """Headers go where DOTA-v2.0 has them, since MMRotate would take a header in a label file for a label."""
    files = {f"meta/{each.name}.txt": dota.write_header(each.gsd_m, each.fronts().tolist()) for each in samples}
    return files | {"classes.txt": "".join(f"{name}\n" for name in classes)}


def _shapes(sample: Sample) -> list[Shape]:
    return list(map(Shape, sample.names.tolist(), from_front_left(corners(sample.boxes)).reshape(-1, 8).tolist()))


def _splits(samples: list[Sample]) -> dict[str, list[Sample]]:
    val = hold_out(samples)[1]
    held = set(val)
    train = [each for each in samples if each not in held]
    return {"train": train, "val": val} if val else {"train": train}


def _dota(samples: list[Sample], _: tuple[str, ...]) -> dict[str, str]:
    return {f"labelTxt/{each.name}.txt": dota.write(_shapes(each)) for each in samples}


def _yolo(samples: list[Sample], classes: tuple[str, ...]) -> dict[str, str]:
    files = {f"labels/{each.name}.txt": yolo.write(_shapes(each), classes, each.window[2:]) for each in samples}
    splits = _splits(samples)
    for split, members in splits.items():
        files[f"{split}.txt"] = "".join(f"./images/{each.name}.png\n" for each in members)
    # Ultralytics insists on validation images, even where there is only one place.
    val = "val.txt" if "val" in splits else "train.txt"
    settings = {"train": "train.txt", "val": val, "names": dict(enumerate(classes))}
    return files | {"data.yaml": yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)}


def _coco(samples: list[Sample], classes: tuple[str, ...]) -> dict[str, str]:
    splits = _splits(samples).items()
    return {f"annotations/instances_{split}.json": coco.write(members, classes) for split, members in splits}


_LABELS = {"dota": _dota, "yolo-obb": _yolo, "coco": _coco}
"""Each gives a format's files by their names."""


def _write_picture(chip: Chip, scene: Scene, folder: Path) -> None:
    pixels = cv2.cvtColor(scene.read(*chip.sample.window), cv2.COLOR_RGB2BGR)
    pixels *= chip.is_visible()[..., None]
    (folder / "images" / f"{chip.sample.name}.png").write_bytes(cv2.imencode(".png", pixels)[1].tobytes())


def _files_in(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for pattern in ("*", "*/*") for path in folder.glob(pattern)]
