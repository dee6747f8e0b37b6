"""`aqe retrain`, as a user runs it. The parent knows bars and slabs, and has itself been retrained to know rods."""

import dataclasses
import errno
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

import aqe_engine
from aqe_engine.models.card import Architecture, Card, ObjectClass, write_card
from aqe_engine.models.folder import open_model
from aqe_engine.network.weights import build_network, load_network, save_weights
from aqe_training.config import CropConfig
from aqe_training.crops import source
from aqe_training.retraining import child as child_module
from aqe_training.retraining import fine_tuning, objectives
from aqe_training.retraining.fine_tuning import Recipe
from support.command import aqe, fails, succeeds
from support.models import copy_of_fast
from support.places import ROOT, SAMPLE
from support.repainted import GREEN, YELLOW, repainted_picture, write_repainted_set
from support.reviews import Reviewing
from support.toy import COLOURS, toy_picture, write_toy_set

PARENT = ROOT / "tests" / "fixtures" / "model-v1"


@pytest.fixture(autouse=True)
def steps(monkeypatch):
    """Make runs small, and end them by a count, so that a busy machine learns the same as an idle one."""
    small = Recipe(
        CropConfig(size_px=96, batch=4, scale=(0.9, 1.1), recolour=False),
        mixed_precision=False,
        steps_a_decision=0,
        snapshot_step=100,
    )

    def set_to(count, **changes):
        monkeypatch.setattr(fine_tuning, "RECIPE", dataclasses.replace(small, fewest_steps=count, **changes))

    set_to(2)
    return set_to


@pytest.fixture(scope="module")
def planks(tmp_path_factory):
    return write_repainted_set(tmp_path_factory.mktemp("planks"), "plank", YELLOW)


@pytest.fixture
def child(tmp_path):
    return tmp_path / "models" / "child"


@pytest.fixture
def command(child):
    return lambda *data, model=PARENT: ("retrain", *data, "-o", child, "--model", model, "--device", "cpu")


def saved(path, pixels):
    cv2.imwrite(str(path), pixels[..., ::-1])
    return path


def found(picture, model, name):
    boxes = aqe_engine.detect(picture, model=model, device="cpu")
    return boxes[boxes["class"] == name]


def label_lines(folder):
    return [line for path in folder.rglob("*.txt") for line in path.read_text().splitlines()]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_new_class_is_learnt_and_the_others_stay_exactly_as_they_were(command, planks, child, steps, tmp_path):
    steps(150)
    child.mkdir(parents=True)
    result = succeeds(*command(planks))
    (plank,) = result["classes"]
    assert (result["verdict"], plank["name"], plank["old_ap50"]) == ("better", "plank", None)
    assert plank["new_ap50"] > 80

    random = np.random.default_rng(7)
    picture = saved(tmp_path / "a.png", np.hstack([toy_picture(random)[0], repainted_picture(random, GREEN)[0]]))
    for name in ("bar", "slab", "rod"):
        before, after = (found(picture, model, name) for model in (PARENT, child))
        assert len(before) and before.score.tolist() == after.score.tolist()
        assert before.geom_equals_exact(after, 1e-3, align=False).all()


def test_a_class_added_to_fast_keeps_the_others_exactly_in_int8(command, planks, child):
    succeeds(*command(planks, model="fast"))
    assert (child / "int8.onnx").exists()
    cars, kept = (found(SAMPLE, model, "small-vehicle") for model in ("fast", child))
    assert len(cars) > 30
    assert kept.score.tolist() == pytest.approx(cars.score.tolist(), abs=1e-4)
    assert kept.geom_equals_exact(cars, 1e-3, align=False).all()


@pytest.mark.parametrize("fault", ["truncated", "not int8", "a layer renamed"])
def test_a_parents_int8_file_that_does_not_fit_is_refused_before_training(fault, command, planks, child, tmp_path):
    parent = copy_of_fast(tmp_path / "parent", sha256={})  # as the first release wrote cards
    content = (parent / "int8.onnx").read_bytes()
    damaged = {
        "truncated": content[: len(content) // 2],
        "not int8": (parent / "float32.onnx").read_bytes(),
        "a layer renamed": content.replace(b"neck.context.conv", b"neck.strange.conv"),
    }
    (parent / "int8.onnx").write_bytes(damaged[fault])
    status, events = aqe(*command(planks, model=parent))
    assert status == 1 and "int8.onnx is damaged" in events[-1]["message"]
    assert not any(event.get("stage") == "Training" for event in events)
    assert not child.exists()


@pytest.mark.usefixtures("without_onnx")
def test_a_new_class_is_not_found_on_other_ground_that_shares_its_shade(command, child, steps, tmp_path):
    def with_white_slabs(pixels):
        return np.where((pixels == COLOURS["slab"]).all(2, keepdims=True), np.uint8(235), pixels)

    data = write_repainted_set(tmp_path / "dark", "plank", (20, 20, 20))
    for path in data.rglob("*.png"):
        saved(path, with_white_slabs(cv2.imread(str(path))[..., ::-1]))
    steps(200)
    assert succeeds(*command(data))["classes"][0]["new_ap50"] > 80

    random = np.random.default_rng(7)
    dark_slabs = np.hstack([255 - with_white_slabs(toy_picture(random)[0]) for _ in range(4)])
    assert len(found(saved(tmp_path / "a.png", dark_slabs), child, "plank")) <= 3  # 11 without hard negatives


@pytest.mark.usefixtures("without_onnx")
def test_a_new_branch_lies_halfway_between_its_early_and_its_last_weights(command, planks, child, steps, monkeypatch):
    runs = []
    fit = fine_tuning.fit
    monkeypatch.setattr(fine_tuning, "fit", lambda *given, **named: runs.append(fit(*given, **named)) or runs[0])
    steps(10, snapshot_step=2)
    succeeds(*command(planks))
    branch = load_network(open_model(child)).branches["added1"]
    early, last, written = (each.heads[0].box.weight for each in (runs[0].snapshot, runs[0].network, branch))
    assert (early - last).abs().max() > 1e-3
    torch.testing.assert_close(written, (early + last) / 2, atol=1e-4, rtol=1e-3)
    assert not torch.equal(branch.neck.context.bn.running_mean, runs[0].network.neck.context.bn.running_mean)


@pytest.mark.usefixtures("without_onnx")
def test_the_card_gives_the_lineage_and_inherits_the_terms(command, planks, child):
    succeeds(*command(planks))
    parent = open_model(PARENT)
    card = open_model(child).card
    assert (card.name, card.names) == ("child", ["bar", "slab", "rod", "plank"])
    assert (card.parent.name, card.parent.hash) == (parent.card.name, parent.hash)
    assert card.terms.startswith(parent.card.terms) and "second look of fast" in card.terms
    learnt, held_out = (len(label_lines(planks / part)) for part in ("train", "val"))
    assert card.training == f"Retrained from {parent.card.name} on {learnt} decisions about plank, in 2 steps."
    assert card.scored_on == f"{held_out} held-out labels of plank, from the data that it was retrained on"


@pytest.mark.usefixtures("without_onnx")
def test_known_classes_match_in_any_spelling_and_leave_the_network_as_it_is(command, child, tmp_path):
    rods = write_repainted_set(tmp_path / "rods", "ROD", GREEN, val=1)
    result = succeeds(*command(rods, write_toy_set(tmp_path / "toy", val=1)))
    assert [each["name"] for each in result["classes"]] == ["bar", "rod", "slab"]
    card = open_model(child).card
    assert card.names == list(card.remembered) == ["bar", "slab", "rod"]
    assert contents(child)["weights.safetensors"] == contents(PARENT)["weights.safetensors"]
    assert open_model(child).hash != open_model(PARENT).hash


@pytest.mark.usefixtures("without_onnx")
def test_an_added_class_with_many_more_labels_has_its_branch_trained_again(command, child, tmp_path, monkeypatch):
    monkeypatch.setattr(child_module, "MIN_BOXES_AGAIN", 10)
    succeeds(*command(write_repainted_set(tmp_path / "rods", "rod", GREEN, val=1)))
    old, new = (load_network(open_model(folder)).state_dict() for folder in (PARENT, child))
    assert {key.split(".")[1] for key in old if not torch.equal(old[key], new[key])} == {"added0"}


def test_rejections_alone_weaken_false_boxes_but_keep_the_class(command, child, tmp_path):
    random = np.random.default_rng(3)
    orange = (240, 130, 40)
    pixels, boxes = zip(*(repainted_picture(random, orange) for _ in range(4)), strict=True)
    review = Reviewing(saved(tmp_path / "reviewed.png", np.hstack(pixels[:3])), "--model", PARENT)
    for column, part in enumerate(boxes[:3]):
        for box in part:
            review.box(box + np.array([192 * column, 0, 0, 0, 0]), "bar", "rejected")
    succeeds(*command(review.path))

    impostors = saved(tmp_path / "orange.png", pixels[3])
    real = saved(tmp_path / "red.png", toy_picture(random)[0])
    assert found(impostors, child, "bar").score.sum() < found(impostors, PARENT, "bar").score.sum() / 2
    assert len(found(real, child, "bar")) == len(found(real, PARENT, "bar")) > 0


@pytest.mark.usefixtures("without_onnx")
def test_held_out_pictures_are_never_cropped(command, planks, monkeypatch):
    cropped = set()
    atlas = source.Atlas
    monkeypatch.setattr(source, "Atlas", lambda samples, *rest: cropped.update(samples) or atlas(samples, *rest))
    succeeds(*command(planks))
    assert {sample.name for sample in cropped} == {f"train{index}" for index in range(8)}


@pytest.mark.usefixtures("without_onnx")
def test_one_place_is_too_few_to_tell(command, tmp_path):
    result = succeeds(*command(write_toy_set(tmp_path / "one", train=1, val=0)))
    assert result["verdict"] == "too few labels"


@pytest.mark.usefixtures("without_onnx")
def test_a_short_limit_ends_the_run_and_progress_gives_the_time_left(command, planks, steps):
    steps(10**9)
    status, events = aqe(*command(planks), "--minutes", 0.01)
    training = [event for event in events if event.get("stage") == "Training"]
    assert status == 0 and training[-1]["done"] == training[-1]["total"] and training[-1]["loss"] > 0
    assert training[-1]["seconds_left"] > 0  # writing and comparing are still to come
    assert any("Allow more minutes" in event.get("message", "") for event in events)


@pytest.mark.parametrize("boxes", [0, 1])
def test_an_empty_or_one_box_review_is_refused(command, child, boxes, tmp_path):
    pixels, truth, names = toy_picture(np.random.default_rng(0))
    review = Reviewing(saved(tmp_path / "a.png", pixels), "--model", PARENT)
    for box, name in zip(truth[:boxes], names[:boxes], strict=True):
        review.box(box, str(name), "accepted")
    assert "to learn from" in fails(*command(review.path))
    assert not child.exists()


def test_a_new_class_without_checked_ground_is_refused(command, tmp_path):
    pixels, boxes, _ = toy_picture(np.random.default_rng(0))
    review = Reviewing(saved(tmp_path / "a.png", pixels), "--model", PARENT)
    for box in boxes:
        review.box(box, "thing", "added")
    assert "No ground is checked for the new class 'thing'" in fails(*command(review.path))


@pytest.mark.usefixtures("without_onnx")
def test_a_model_is_never_overwritten(command, planks, child):
    succeeds(*command(planks))
    before = contents(child)
    assert "never overwritten" in fails(*command(planks, model=child))
    assert contents(child) == before


def test_another_host_is_refused_a_new_class(command, planks, tmp_path):
    architecture = Architecture(host="retinanet", backbone="test_resnet", pyramid_width=32)
    card = Card(name="retina", classes=(ObjectClass("bar"),), architecture=architecture)
    write_card(card, tmp_path / "card.json")
    save_weights(build_network(card), tmp_path / "weights.safetensors")
    assert "cannot learn the new class 'plank'" in fails(*command(planks, model=tmp_path))


def test_a_full_disk_leaves_nothing_behind(command, planks, child, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    assert "disk is full" in fails(*command(planks))
    assert not list(child.parent.glob("*"))


def test_divergence_is_a_message(command, planks, child, monkeypatch):
    monkeypatch.setattr(objectives, "dense_loss", lambda prediction, *_: prediction.logits.sum() * torch.nan)
    message = fails(*command(planks))
    assert "diverged" in message and "config" not in message
    assert not child.exists()
