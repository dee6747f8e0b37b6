"""The second look's chips, its objective, and its place in `aqe train`."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from aqe_engine.backends.opinions import opinions
from aqe_engine.geometry.boxes import SIDES, respelt
from aqe_engine.imagery import chips as scene_chips
from aqe_engine.imagery.scene import open_scene
from aqe_engine.models.card import Card, Look, ObjectClass
from aqe_engine.models.folder import LOOK_GRAPH, LOOK_WEIGHTS, open_model
from aqe_engine.network.second_look import Packed, SecondLook
from aqe_engine.reporting import Silence
from aqe_training import bundled, training
from aqe_training.bundled.ground import ordinary_ground
from aqe_training.config import CropConfig, LossConfig, read_config
from aqe_training.crops.batch import Batch
from aqe_training.crops.chips import cut_chips
from aqe_training.crops.degradation import degraded
from aqe_training.crops.source import Crops
from aqe_training.labels import read_labels
from aqe_training.output import folder
from aqe_training.second_look import fit
from aqe_training.second_look.objective import SecondLookObjective
from support.command import succeeds
from support.places import SAMPLE, reference
from support.toy import write_config, write_toy_set


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_toy_set(tmp_path_factory.mktemp("toy"), 12, 1)


def test_training_cuts_the_chips_that_detection_cuts():
    random = np.random.default_rng(0)
    lengths = np.geomspace(8, 200, 24)
    boxes = np.column_stack([random.uniform(250, 262, (24, 2)), lengths, lengths / 2, random.uniform(0, 7, 24)])
    with open_scene(SAMPLE) as scene:
        pixels = torch.tensor(scene.read(0, 0, 512, 512)[None]).float()
        expected = scene_chips.cut_chips(scene, boxes)
    found = cut_chips(pixels, torch.tensor(boxes[None]).float()).numpy()
    assert np.abs(found - expected).mean((1, 2, 3)).max() < 1


def test_a_front_stays_the_front_under_every_turn_and_flip(data):
    """Each object gets a second label just ahead of it, to which its theta must still point."""
    (sample,) = read_labels(data, Silence()).val
    boxes = np.array([[90, 96, 30, 10, 0.5], [90 + 20 * np.cos(0.5), 96 + 20 * np.sin(0.5), 8, 8, 0]])
    flags = np.array([True, False])
    sample = dataclasses.replace(sample, boxes=boxes, names=np.array(["a", "b"]), difficult=flags, has_front=flags)
    card = Card(name="toy", classes=(ObjectClass("a"), ObjectClass("b")))
    batch = Crops([sample], card, CropConfig(size_px=320, batch=16, scale=(0.9, 1.1)), torch.device("cpu")).batch(0)
    pairs = [batch.boxes[batch.images == index][batch.labels[batch.images == index].argsort()] for index in range(16)]
    body, ahead = torch.stack([pair for pair in pairs if len(pair) == 2]).unbind(1)
    x, y = (ahead - body)[:, :2].T
    assert len(body) > 8 and torch.cos(torch.atan2(y, x) - body[:, 4]).min() > 0.999
    assert batch.has_front.tolist() == (batch.labels == 0).tolist()


def test_the_objective_teaches_score_box_and_front_in_the_terms_that_the_engine_reads(monkeypatch):
    """One object is learnt by heart, from a proposal that is a quarter turn and a little aside from its label."""
    torch.manual_seed(0)
    truth = np.array([[50, 46, 24, 30, 0.4]])
    proposal = respelt(truth, np.array([1])) + np.array([2, 0, 0, 0, -0.1])
    proposals = torch.tensor(np.array([[proposal[0], [20, 80, 16, 8, 0]]])).float()
    zero = torch.zeros(1, dtype=torch.long)
    checked = torch.ones(1, 12, 12, 2, dtype=torch.bool)
    batch = Batch(255 * torch.rand(1, 96, 96, 3), torch.tensor(truth).float(), zero + 1, zero, checked, zero == 0)
    objective = SecondLookObjective(SecondLook(2).eval(), None, LossConfig())
    monkeypatch.setattr(objective, "_proposals", lambda pixels: proposals)
    optimiser = torch.optim.Adam(objective.parameters(), 1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 150)
    for _ in range(150):
        optimiser.zero_grad()
        objective(batch).backward()
        optimiser.step()
        schedule.step()

    packed = Packed(objective.network)(cut_chips(batch.pixels, proposals), proposals[0, :, SIDES])
    found, empty = opinions(packed.detach().numpy(), 2)
    assert found["scores"][1] > 0.6 and max(found["scores"][0], *empty["scores"]) < 0.2
    assert found["fronts"].argmax() == 3
    assert found["box"][:2] == pytest.approx([-2 * np.cos(proposal[0, 4]), 2 * np.sin(proposal[0, 4])], abs=0.7)
    assert found["box"][4] == pytest.approx(0.1, abs=0.04)


def test_degraded_crops_span_dark_to_bright_and_many_are_left_alone():
    pixels = torch.full((200, 3, 64, 64), 0.4)
    means = degraded(pixels, np.random.default_rng(0)).mean((1, 2, 3))
    assert means.min() < 0.09 and means.max() > 0.6
    assert 0.4 < ((means - 0.4).abs() < 0.005).float().mean() < 0.7


@pytest.mark.usefixtures("without_onnx")
def test_a_long_run_trains_a_second_look_and_a_finished_model_can_be_given_one(tmp_path, monkeypatch):
    for file in (renamed := write_toy_set(tmp_path / "data", 12, 1)).rglob("*.txt"):
        file.write_text(file.read_text().replace("bar", "ship"))
    monkeypatch.setattr(fit, "MIN_STEPS", 2)
    monkeypatch.setattr(fit, "_MIN_FRONTS", 10)

    def trained(name, **changes):
        config = write_config(tmp_path / "config.toml", **changes)
        succeeds("train", renamed, "-o", tmp_path / name, "--config", config, "--device", "cpu")
        return open_model(tmp_path / name)

    short = trained("short", second_look_share=0.25)
    assert short.card.second_look is None
    given = trained("given", parent=str(short.folder), keep_detector=True)
    assert given.card.second_look == Look(("ship", "slab"), ("ship",))
    assert {LOOK_GRAPH, LOOK_WEIGHTS} < set(given.card.sha256)
    assert given.hash == short.hash

    monkeypatch.setattr(folder, "write_second_look", lambda *arguments: None)  # the export is slow, and tried above
    monkeypatch.setattr(training, "hold_out", lambda samples, seed: (samples, []))
    shutil.rmtree(renamed / "val")
    assert (
        "16 crops for the detector and 8 crops for a second look"
        in trained("long", second_look_share=0.5).card.training
    )


def test_ordinary_ground_is_background_only_where_it_is_surely_empty():
    samples = ordinary_ground(reference("data"), ["small-vehicle", "plane", "bridge"])
    valley = [each for each in samples if each.name.startswith("valley")]
    assert sum(len(each.boxes) for each in valley) == 45

    def checked_px(samples, name):
        return sum(area.area for each in samples for area, classes in each.checked if name in classes)

    assert checked_px(valley, "bridge") == 0
    assert 0.99 < checked_px(valley, "small-vehicle") / checked_px(valley, "plane") < 0.9995
    assert checked_px(samples, "small-vehicle") == checked_px(valley, "small-vehicle")


def test_the_bundled_models_second_stage_is_a_valid_config():
    assert read_config(str(Path(bundled.__file__).with_name("fast.toml"))).keep_detector
