"""Training a model on labelled data, from ImageNet weights or from a parent."""

import functools
import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import msgspec
import torch
from msgspec.structs import replace

from aqe_contract.classes import class_key
from aqe_engine.errors import AqeError
from aqe_engine.models.card import Card, ObjectClass, Parent, write_card
from aqe_engine.models.catalogue import find_model
from aqe_engine.models.folder import CARD, CONFIG, Model, open_model
from aqe_engine.network.dense import DenseDetector
from aqe_engine.network.detector import Detector
from aqe_engine.network.paper.retinanet import RetinaNet
from aqe_engine.network.paper.two_stage import TwoStageDetector
from aqe_engine.network.weights import build_network, load_network, with_auxiliary_outputs
from aqe_engine.options import Options
from aqe_engine.reporting import Reporter
from aqe_engine.staging import staged
from aqe_training.config import Config, LossConfig
from aqe_training.crops.source import Crops
from aqe_training.evaluation import evaluate
from aqe_training.evaluation.calibration import MIN_HITS, calibrated
from aqe_training.fitting.checkpoint import SUFFIX, Checkpoint
from aqe_training.fitting.devices import Replica
from aqe_training.fitting.loop import Fitted, Objective, fit
from aqe_training.labels.selection import with_only
from aqe_training.labels.split import hold_out
from aqe_training.losses.dense import DenseObjective
from aqe_training.output.card import length_limits_m, scored_on, suited_gsd_m
from aqe_training.output.destination import refuse_existing_model
from aqe_training.output.folder import write_model
from aqe_training.paper.box_losses import AUXILIARY_WIDTHS, box_loss
from aqe_training.paper.fresh_heads import HeadsObjective, with_angle_head, with_fresh_heads
from aqe_training.paper.objectives import RetinaObjective, TwoStageObjective
from aqe_training.sample import LabelSet, Sample, as_searched, measured
from aqe_training.second_look.fit import fit_second_look, look_of

MIN_BOXES = 5


def train(data: LabelSet, output: Path, config: Config, replica: Replica, report: Reporter) -> Model | None:
    """Train, calibrate on held-out data and write the model. Under `torchrun`, only the first process returns it.

    A run that was stopped goes on from its checkpoint when it is started again with the same data and settings.
    """
    data = with_only(data, config.classes)
    samples, held_out = split(data, config.seed)
    samples = measured(samples)
    card = new_card(output.resolve().name, data.classes, samples, config)
    samples = samples if config.own_pixels else as_searched(samples, card)
    crops = Crops(samples, card, config.crops, replica.device, config.seed * replica.world_size + replica.rank)
    partial = Path(f"{output.resolve()}.partial")
    report.progress("Preparing", 0, 1)
    stages = _in_stages(config, card)
    fitted = fit_network(card, crops, stages, replica, report, partial)
    checkpoint = Checkpoint(partial / f"second-look-{SUFFIX}", fingerprint(samples, card, stages))
    look = fit_second_look(fitted, crops, stages, replica, report, checkpoint)
    if replica.rank:
        return None

    steps = {"the detector": fitted.steps, "a second look": look.steps if look else 0}
    history = _history(card, config, {part: count * replica.world_size for part, count in steps.items()}, len(samples))
    card = replace(card, training=history, second_look=look_of(card, samples) if look else None)
    with staged(output) as folder:
        model = write_model(fitted.network, card, folder, samples, report, second_look=look.network if look else None)
        if held_out:
            options = Options(device=replica.device.type, second_look=look is not None)  # type: ignore[arg-type]
            evaluation = evaluate(model, held_out, options, report)
            source = "its validation data" if data.val else "the data that it was trained on"
            card = replace(calibrated(model.card, evaluation), scored_on=scored_on(evaluation, source))
            write_card(card, folder / CARD)
            if card.architecture.has_sigma and card.sigma_scale == model.card.sigma_scale:
                report.warning(f"Sigma is not calibrated: the model finds fewer than {MIN_HITS} held-out objects.")
        else:
            report.warning("The data is all of one place, so none was held out and sigma is not calibrated.")
        (folder / CONFIG).write_bytes(msgspec.toml.encode(_without_nulls(config)))
        refuse_existing_model(output)  # another run may have taken the name meanwhile
    shutil.rmtree(partial)
    return open_model(output)


def _in_stages(config: Config, card: Card) -> Config:
    """Return the config with the minutes that are the detector's. Only the dense network gets a second look."""
    if config.keep_detector:
        return config
    share = config.second_look_share if card.architecture.host == "dense" and not config.fresh_heads else 0.0
    return replace(config, second_look_share=share, minutes=config.minutes and config.minutes / (1 + share))


def _history(card: Card, config: Config, steps: dict[str, int], images: int) -> str:
    fresh = "ImageNet weights" if config.imagenet else "random weights"
    parts = " and ".join(f"{count * config.crops.batch:,} crops for {part}" for part, count in steps.items() if count)
    start = card.parent.name if card.parent else fresh
    return f"From {start}: {parts}, each of {config.crops.size_px} px, cut from {images:,} images."


def split(data: LabelSet, seed: int) -> tuple[list[Sample], list[Sample]]:
    """Return the samples to train on and those held out: the data's own or, if it names none, some of its places."""
    declared = set(map(_identity, data.val))  # `--val` may name a folder within the data
    samples = [sample for sample in data.train if _identity(sample) not in declared]
    if (boxes := sum(len(sample.boxes) for sample in samples)) < MIN_BOXES:
        raise AqeError(
            f"Training needs at least {MIN_BOXES} labelled boxes that are not held out, and the data has {boxes}. "
            "Label more."
        )
    return (samples, data.val) if data.val else hold_out(samples, seed=seed)


def _identity(sample: Sample) -> tuple[Path, str]:
    return Path(sample.path).resolve(), sample.name


def fit_network(
    card: Card, crops: Crops, config: Config, replica: Replica, report: Reporter, workspace: Path
) -> Fitted[Detector]:
    """Train the card's network, with a checkpoint in `workspace`. Auxiliary heads are dropped from the result."""
    torch.manual_seed(config.seed)
    inherit = with_fresh_heads if config.fresh_heads else _from_parent
    network = inherit(card, find_model(config.parent)) if config.parent else _from_scratch(card, config)
    if config.keep_detector:
        return Fitted(network, 0, 0.0, None)
    if auxiliary := sum(AUXILIARY_WIDTHS[name] for name in config.loss.auxiliary):
        network = with_auxiliary_outputs(network, card, auxiliary)
    if config.fresh_heads:
        objective: Objective = HeadsObjective(cast(DenseDetector, network), config.loss, replica.device)
    else:
        objective = objective_for(network, config.loss)
    checkpoint = Checkpoint(workspace / SUFFIX, fingerprint(crops.samples, card, config))
    fitted = fit(objective, crops, config, replica, report, checkpoint)
    if auxiliary:
        fitted.network = with_auxiliary_outputs(fitted.network, card, 0)
    return fitted


def new_card(name: str, names: Sequence[str], samples: Sequence[Sample], config: Config) -> Card:
    parent = find_model(config.parent) if config.parent else None
    architecture = parent.card.architecture if parent else config.architecture
    if parent and config.fresh_heads:
        architecture = with_angle_head(parent.card, config.architecture)
    if architecture.corrected or architecture.added:
        raise AqeError("A retrained network cannot be trained whole. Use `aqe retrain`, or start from its original.")
    round_keys = set(map(class_key, config.round_classes))
    if parent:
        # Its classes come first and in its order, so that on the same data the two models' outputs line up.
        order = {class_key(each): index for index, each in enumerate(parent.card.names)}
        names = sorted(names, key=lambda each: order.get(class_key(each), len(order)))
    return Card(
        name=name,
        classes=tuple(
            ObjectClass(each, class_key(each) in round_keys, length_limits_m(samples, each)) for each in names
        ),
        architecture=architecture,
        xi=config.xi if architecture.has_sigma else 0.0,
        gsd_m=suited_gsd_m(samples),
        terms=parent.card.terms if parent else "",
        parent=Parent(parent.card.name, parent.hash) if parent else None,
    )


def _from_scratch(card: Card, config: Config) -> Detector:
    try:
        return build_network(card, imagenet=config.imagenet)
    except (RuntimeError, OSError) as error:
        raise AqeError(
            f"The backbone {card.architecture.backbone} could not be loaded: {error} Check its name and the "
            "connection to Hugging Face, or set `parent` or `imagenet = false` in the config."
        ) from error


def _from_parent(card: Card, parent: Model) -> Detector:
    """Return the parent's network with the card's classes: those that it knew, matched by name, keep their weights."""
    network = build_network(card)
    state = load_network(parent).state_dict()
    known = {class_key(name): label for label, name in enumerate(parent.card.names)}
    for key, fresh in network.state_dict().items():
        if key.rsplit(".", 2)[-2] == "classes":
            old = state[key].chunk(len(parent.card.names))
            new = fresh.chunk(len(card.names))
            pairs = zip(map(class_key, card.names), new, strict=True)
            state[key] = torch.cat([old[known[name]] if name in known else rows for name, rows in pairs])
    network.load_state_dict(state)
    return network


def objective_for(network: Detector, config: LossConfig) -> Objective:
    if isinstance(network, RetinaNet):
        return RetinaObjective(network, config)
    if isinstance(network, TwoStageDetector):
        return TwoStageObjective(network, config)
    dense = cast(DenseDetector, network)
    return DenseObjective(dense, functools.partial(box_loss, dense.code, config=config))


def fingerprint(samples: Sequence[Sample], *settings: object) -> str:
    digest = hashlib.sha256(msgspec.json.encode([settings, [sample.name for sample in samples]]))
    for sample in samples:
        digest.update(sample.boxes.tobytes())
    return digest.hexdigest()


def _without_nulls(config: Config) -> dict[str, object]:
    """TOML has no null; a missing key means the same."""
    return {key: value for key, value in msgspec.to_builtins(config).items() if value is not None}
