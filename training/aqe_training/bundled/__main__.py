"""python -m aqe_training.bundled DATA OUTPUT [MODEL]..."""

import tempfile
from dataclasses import replace
from pathlib import Path

import click
import msgspec
import numpy as np
import torch

from aqe_engine.cli.console import Console, with_console
from aqe_engine.cli.parameters import PATH, device_option
from aqe_engine.devices import choose_device
from aqe_engine.models.card import write_card
from aqe_engine.models.folder import CARD, CONFIG, Model, open_model
from aqe_engine.reporting import Reporter
from aqe_training.bundled.ground import ordinary_ground
from aqe_training.bundled.synthetic import drawn_ground
from aqe_training.config import Config, read_config
from aqe_training.fitting.devices import Replica
from aqe_training.labels import read_labels
from aqe_training.sample import LabelSet, Sample
from aqe_training.training import train

_DESCRIPTIONS = {
    "fast": "15 classes, among them vehicles, ships and aircraft; quick on any CPU.",
    "accurate": "15 classes, among them vehicles, ships and aircraft; larger, for a GPU.",
}
_TERMS = (
    "Academic, non-commercial use only, inherited from DOTA and iSAID. A model trained from ImageNet weights on your "
    "own labels does not inherit these terms."
)
_DATA = (
    "The images are of DOTA-v1.0, with boxes from DOTA and fitted to iSAID's outlines. None is of a validation scene."
)
_GROUND = (
    "The second stage also saw ordinary ground as background: SWISSIMAGE (©swisstopo) and NAIP, model-labelled, and "
    "drawn sea, markings and text."
)
_GROUND_REPEATS = 2


@click.command()
@click.argument("data", type=PATH)
@click.argument("output", type=PATH)
@click.argument("names", nargs=-1, type=click.Choice(list(_DESCRIPTIONS)))
@device_option
@with_console
def build(console: Console, data: Path, output: Path, names: tuple[str, ...], device: str) -> None:
    """Train the bundled models on DATA, each as a folder in OUTPUT. Run it again to go on after a stop."""
    labelled = _aerial15(data / "aerial15", console)
    replica = Replica(torch.device(choose_device(device)))
    with tempfile.TemporaryDirectory() as drawn:
        ground = _GROUND_REPEATS * ordinary_ground(data, labelled.classes)
        ground += drawn_ground(Path(drawn), labelled.classes)
        with_ground = labelled._replace(train=labelled.train + ground)
        for name in names or _DESCRIPTIONS:
            first = msgspec.structs.replace(read_config(name), second_look_share=0, own_pixels=True)
            second_stage = Path(__file__).with_name(f"{name}.toml")
            if not second_stage.exists():
                model = _trained(labelled, output / name, first, replica, console)
                _finish(model, [model.card.training, _DATA])
                continue
            base = _trained(labelled, output / f"{name}-base", first, replica, console)
            second = msgspec.structs.replace(read_config(str(second_stage)), parent=str(base.folder))
            model = _trained(with_ground, output / name, second, replica, console)
            _finish(model, [base.card.training, _DATA, model.card.training, _GROUND])
    console.result(f"The models are in {output}.", output=output)


def _aerial15(folder: Path, report: Reporter) -> LabelSet:
    parts = [read_labels(folder / name, report) for name in ("train", "train-extra", "val")]
    train, extra, val = ([_with_true_fronts(each) for each in part.train + part.val] for part in parts)
    return LabelSet(train + extra, val, parts[0].classes)


def _with_true_fronts(sample: Sample) -> Sample:
    """Only DOTA's own rows start at the front. Their coordinates all end in .4, unlike those fitted to outlines."""
    is_dotas = np.isclose(np.asarray(sample.outlines) % 1, 0.4).all((1, 2))
    return replace(sample, has_front=sample.fronts() & is_dotas)


def _trained(data: LabelSet, folder: Path, config: Config, replica: Replica, report: Reporter) -> Model:
    if not (folder / CARD).exists():
        train(data, folder, config, replica, report)
    return open_model(folder)


def _finish(model: Model, history: list[str]) -> None:
    """Give a card what training cannot know. One that has its description is finished already."""
    card = model.card
    if card.description != _DESCRIPTIONS[card.name]:
        facts = {"description": _DESCRIPTIONS[card.name], "terms": _TERMS, "training": " ".join(history)}
        write_card(msgspec.structs.replace(card, parent=None, **facts), model.folder / CARD)
        (model.folder / CONFIG).unlink()  # it names the parent by its path on this computer


if __name__ == "__main__":
    build()
