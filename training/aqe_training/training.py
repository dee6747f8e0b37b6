"""Training a model on labelled data, from ImageNet weights or from a parent."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path

import msgspec
import torch
from msgspec.structs import replace

from aqe_engine.errors import AqeError
from aqe_engine.models.card import Card, ObjectClass, Parent, class_key, write_card
from aqe_engine.models.catalogue import find_model
from aqe_engine.models.folder import CARD, Model, open_model
from aqe_engine.network.detector import Detector
from aqe_engine.network.weights import build_network, fold_batch_norm, load_network
from aqe_engine.options import Options
from aqe_engine.reporting import Reporter
from aqe_engine.staging import staged
from aqe_training.config import Config
from aqe_training.crops.source import Crops
from aqe_training.evaluation import evaluate
from aqe_training.evaluation.calibration import calibrated
from aqe_training.fitting.checkpoint import Checkpoint
from aqe_training.fitting.description import length_limits_m, suited_gsd_m
from aqe_training.fitting.devices import Team
from aqe_training.fitting.finish import refuse_existing_model, write_model
from aqe_training.fitting.loop import fit
from aqe_training.labels import LabelSet
from aqe_training.labels.split import hold_out
from aqe_training.objectives.dense import DenseObjective
from aqe_training.sample import Sample

MIN_BOXES = 5


def train(data: LabelSet, output: Path, config: Config, team: Team, report: Reporter) -> Model | None:
    """Train, calibrate on held-out data and write the model. Under `torchrun`, only the first process returns it.

    A run that was stopped goes on from its checkpoint when it is started again with the same data and settings.
    """
    refuse_existing_model(output)
    if (boxes := sum(len(sample.boxes) for sample in data.train)) < MIN_BOXES:
        raise AqeError(f"The data holds {boxes} labelled boxes, and training needs at least {MIN_BOXES}.")
    samples, held_out = (data.train, data.val) if data.val else hold_out(data.train, seed=config.seed)
    parent = find_model(config.parent) if config.parent else None
    card = _new_card(output.resolve().name, data.classes, samples, config, parent)

    torch.manual_seed(config.seed)
    network = _from_parent(card, parent) if parent else build_network(card, imagenet=config.imagenet)
    objective = DenseObjective(network, config.loss, _teacher(config, card, team))
    crops = Crops(samples, card, config.crops, team.device, config.seed * team.size + team.rank)
    partial = Path(f"{output.resolve()}.partial")
    checkpoint = Checkpoint(partial / "checkpoint.safetensors", _fingerprint(samples, card, config))
    fitted = fit(objective, crops, config, team, report, checkpoint)
    if team.rank:
        return None

    crops_seen = fitted.steps * config.crops.batch * team.size
    start = parent.card.name if parent else "ImageNet weights" if config.imagenet else "random weights"
    story = f"From {start}: {crops_seen:,} crops of {config.crops.size_px} px, cut from {len(samples):,} images."
    with staged(output) as folder:
        model = write_model(fitted.network, replace(card, training=story), folder, samples)
        if held_out:
            evaluation = evaluate(model, held_out, Options(device=team.device.type), report)  # type: ignore[arg-type]
            write_card(calibrated(model.card, evaluation), folder / CARD)
        else:
            report.warning("The data is all of one place, so none was held out and sigma is not calibrated.")
        (folder / "config.toml").write_bytes(msgspec.toml.encode(_without_nulls(config)))
    shutil.rmtree(partial)
    return open_model(output)


def _new_card(name: str, names: Sequence[str], samples: Sequence[Sample], config: Config, parent: Model | None) -> Card:
    round_keys = set(map(class_key, config.round_classes))
    if parent:
        # Its classes come first and in its order, so that on the same data the two models' outputs line up.
        order = {class_key(each): index for index, each in enumerate(parent.card.names)}
        names = sorted(names, key=lambda each: order.get(class_key(each), len(order)))
    sources = [find_model(source).card for source in (config.parent, config.teacher) if source]
    return Card(
        name=name,
        classes=tuple(
            ObjectClass(each, class_key(each) in round_keys, length_limits_m(samples, each)) for each in names
        ),
        architecture=parent.card.architecture if parent else config.architecture,
        gsd_m=suited_gsd_m(samples),
        terms=" ".join(dict.fromkeys(source.terms for source in sources if source.terms)),
        parent=Parent(parent.card.name, parent.hash) if parent else None,
    )


def _from_parent(card: Card, parent: Model) -> Detector:
    """Return the parent's network with the card's classes: those that it knew, matched by name, keep their weights."""
    network, state = build_network(card), load_network(parent).state_dict()
    known = {class_key(name): label for label, name in enumerate(parent.card.names)}
    for key, fresh in network.state_dict().items():
        if key.rsplit(".", 2)[-2] == "classes":
            rows = [
                state[key][known[k]] if k in known else row
                for k, row in zip(map(class_key, card.names), fresh, strict=True)
            ]
            state[key] = torch.stack(rows)
    network.load_state_dict(state)
    return network


def _teacher(config: Config, card: Card, team: Team) -> Detector | None:
    if not config.teacher:
        return None
    model = find_model(config.teacher)
    if [*map(class_key, model.card.names)] != [*map(class_key, card.names)]:
        raise AqeError(
            f"The teacher {model.card.name} must have the student's classes, in order: {', '.join(card.names)}."
        )
    teacher = load_network(model)
    fold_batch_norm(teacher)
    return teacher.to(team.device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def _fingerprint(samples: Sequence[Sample], card: Card, config: Config) -> str:
    digest = hashlib.sha256(msgspec.json.encode([card, config, [sample.name for sample in samples]]))
    for sample in samples:
        digest.update(sample.boxes.tobytes())
    return digest.hexdigest()


def _without_nulls(config: Config) -> dict[str, object]:
    """TOML has no null; a missing key means the same."""
    return {key: value for key, value in msgspec.to_builtins(config).items() if value is not None}
