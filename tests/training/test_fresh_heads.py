"""The two settings that make the paper's experiments small: a frozen parent, and fewer classes."""

import pytest
import torch

from aqe_engine.errors import AqeError
from aqe_engine.models.catalogue import find_model
from aqe_engine.network.weights import load_network
from aqe_engine.reporting import Silence
from aqe_training.config import read_config
from aqe_training.crops.source import Crops
from aqe_training.fitting.devices import Replica
from aqe_training.labels import read_labels
from aqe_training.labels.selection import with_only
from aqe_training.training import fit_network, new_card
from support.toy import write_config, write_toy_set


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return read_labels(write_toy_set(tmp_path_factory.mktemp("data"), 2, 1), Silence())


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_only_the_heads_learn_and_the_parents_terms_stay(data, tmp_path):
    settings = {"architecture": {"angle": "aqe"}, "loss": {"auxiliary": ["regression"]}}
    config = read_config(str(write_config(tmp_path / "c.toml", parent="fast", fresh_heads=True, **settings)))
    card = new_card("child", data.classes, data.train, config)
    cpu = torch.device("cpu")
    crops = Crops(data.train, card, config.crops, cpu)
    child = fit_network(card, crops, config, Replica(cpu), Silence(), tmp_path / "partial")

    parent = find_model("fast")
    assert (card.architecture.angle, card.terms) == ("aqe", parent.card.terms)
    for part in ("backbone", "neck"):
        expected = getattr(load_network(parent), part).state_dict()
        torch.testing.assert_close(getattr(child.network, part).state_dict(), expected, rtol=0, atol=0)
    assert child.network.heads[0].box.bias.shape == (6,)
    assert any(head.box.bias.any() for head in child.network.heads), "they start at zero"


def test_fresh_heads_without_a_parent_are_refused(tmp_path):
    with pytest.raises(AqeError, match="need a `parent`"):
        read_config(str(write_config(tmp_path / "c.toml", fresh_heads=True)))


def test_naming_classes_drops_the_labels_of_others_and_no_image(data):
    narrowed = with_only(data, ["Bar"])
    assert narrowed.classes == ("bar",)
    for before, after in zip(data.train + data.val, narrowed.train + narrowed.val, strict=True):
        assert after.boxes.tolist() == before.boxes[before.names == "bar"].tolist()
    with pytest.raises(AqeError, match=r"no class 'ship'.*bar, slab"):
        with_only(data, ["ship"])
