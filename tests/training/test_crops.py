"""Crops, their labels and their checked ground."""

import dataclasses

import numpy as np
import pytest
import shapely
import torch
from msgspec.structs import replace

from aqe_engine.geometry.boxes import corners
from aqe_engine.models.card import Card, ObjectClass
from aqe_engine.reporting import Silence
from aqe_training.config import CropConfig
from aqe_training.crops import source
from aqe_training.crops.source import Crops
from aqe_training.labels import read_labels
from aqe_training.sample import Checked
from support.toy import COLOURS, SIDE_PX, write_toy_set

CPU = torch.device("cpu")
CARD = Card(name="toy", classes=(ObjectClass("Slab"), ObjectClass("bar")))
PLAIN = CropConfig(size_px=128, batch=16, recolour=False)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return read_labels(write_toy_set(tmp_path_factory.mktemp("toy"), 6, 0), Silence()).train


def whole_objects(batch):
    """Yield the box, the label and the crop's pixels of each object that lies well inside its crop."""
    for box, label, image in zip(batch.boxes.numpy(), batch.labels, batch.images, strict=True):
        if corners(box).min() > 4 and corners(box).max() < len(batch.pixels[0]) - 4:
            yield box, label, batch.pixels[image].numpy()


@pytest.mark.parametrize(
    "changes",
    [
        {"exact_share": 1.0},
        {"exact_share": 0.0, "rotate": False},
        {"exact_share": 0.0, "scale": (0.5, 0.6)},
        {"exact_share": 0.0, "scale": (1.5, 1.7)},
    ],
)
def test_labels_line_up_with_their_pixels_under_every_turn_flip_and_scale(samples, changes):
    crops = Crops(samples, CARD, replace(PLAIN, **changes), CPU)
    objects = [each for step in range(3) for each in whole_objects(crops.batch(step))]
    assert len(objects) > 10
    rows, columns = np.indices((128, 128)) + 0.5
    shifts = []
    for (x, y, w, h, theta), label, pixels in objects:
        offsets = (columns - x + 1j * (rows - y)) * np.exp(-1j * theta)
        beyond_px = np.maximum(abs(offsets.real) - w / 2, abs(offsets.imag) - h / 2)
        is_painted = np.abs(pixels - COLOURS[CARD.names[label].lower()]).max(2) < 60
        assert is_painted[beyond_px < -1.5].all()
        assert not is_painted[(beyond_px > 1.5) & (beyond_px < 2.5)].any()
        is_own = is_painted & (beyond_px < 2)
        shifts.append(np.hypot(columns[is_own].mean() - x, rows[is_own].mean() - y))
    assert np.mean(shifts) < 0.25


def test_exact_crops_hold_only_the_sources_own_values(samples):
    pixels = Crops(samples, CARD, replace(PLAIN, exact_share=1.0), CPU).batch(0).pixels
    colours = {(0, 0, 0), *(tuple(each) for sample in samples for each in sample.pixels().reshape(-1, 3).tolist())}
    assert set(map(tuple, pixels.flatten(0, 2).tolist())) <= colours


def test_a_round_class_stays_upright_and_a_class_outside_the_card_is_left_out(samples):
    squares = [dataclasses.replace(each, boxes=each.boxes * [1, 1, 0, 0, 1] + [0, 0, 20, 22, 0]) for each in samples]
    batch = Crops(squares, Card(name="toy", classes=(ObjectClass("slab", round=True),)), PLAIN, CPU).batch(0)
    assert len(batch.boxes) and not batch.labels.any() and not batch.boxes[:, 4].any()
    assert all(pixels[int(y), int(x), 2] > 200 for (x, y, *_), _, pixels in whole_objects(batch))


def test_checked_ground_follows_the_pixels_and_names_only_its_classes(samples):
    def checked_round_slabs(sample):
        slabs = shapely.union_all(shapely.polygons(corners(sample.boxes[sample.names == "slab"]))).buffer(8)
        return dataclasses.replace(sample, checked=(Checked(slabs, frozenset({"bar"})),))

    batch = Crops([*map(checked_round_slabs, samples)], CARD, PLAIN, CPU).batch(0)
    colours = batch.pixels[:, 4::8, 4::8]
    assert batch.checked[colours[..., 2] > 200][:, 1].all()
    assert batch.checked[colours[..., 0] > 200][:, 1].float().mean() < 0.01
    assert batch.checked.any() and not batch.checked[..., 0].any()


def test_a_batch_depends_only_on_the_seed_and_the_step(samples):
    config = replace(PLAIN, recolour=True, batch=2)
    first = Crops(samples, CARD, config, CPU, seed=3)
    second = Crops(samples, CARD, config, CPU, seed=4)
    expected = first.batch(5)
    assert not torch.equal(second.batch(5).pixels, expected.pixels)
    second.seed = 3
    assert all(map(torch.equal, second.batch(5), expected))
    assert not torch.equal(first.batch(6).pixels, expected.pixels)


def test_data_larger_than_memory_is_held_a_part_at_a_time_and_all_of_it_is_seen(samples, monkeypatch):
    held = []
    real = source.Atlas
    monkeypatch.setattr(source, "Atlas", lambda part, *rest: held.append(part) or real(part, *rest))
    config = replace(PLAIN, batch=4, memory_gb=2.5 * 3.5 * SIDE_PX**2 / 1e9)
    crops = Crops(samples, CARD, config, CPU)
    batches = [crops.batch(step) for step in range(60)]
    assert {len(part) for part in held} == {2}
    assert {sample for part in held for sample in part} == set(samples)
    assert torch.equal(Crops(samples, CARD, config, CPU).batch(41).pixels, batches[41].pixels)
