"""What a GPU demands, as far as a CPU can show it: one device throughout, no waiting, and 16-bit layers.

torch's `meta` device holds no values, so it refuses both a CPU tensor beside its own and any read that would make a
GPU wait.
"""

from contextlib import nullcontext

import numpy as np
import pytest
import torch

from aqe_engine.backends.torch_backend import TorchBackend
from aqe_engine.imagery.scene import open_scene
from aqe_engine.models.card import Architecture, Card, ObjectClass
from aqe_engine.models.catalogue import find_model
from aqe_engine.network.weights import build_network, fold_batch_norm
from aqe_engine.reporting import Silence
from aqe_training.config import CropConfig, LossConfig
from aqe_training.crops.source import Crops
from aqe_training.labels import read_labels
from aqe_training.training import objective_for
from support.places import SAMPLE
from support.toy import SMALL, write_toy_set

HOSTS = ["dense", "retinanet", "faster-rcnn", "roi-transformer"]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return read_labels(write_toy_set(tmp_path_factory.mktemp("toy"), 2, 0), Silence()).train


def card_of(host, angle="calibrated"):
    architecture = Architecture(**SMALL["architecture"], host=host, angle=angle)
    return Card(name="toy", classes=(ObjectClass("bar"), ObjectClass("slab")), architecture=architecture)


def loss_of(card, samples, device, dtype=None):
    batch = Crops(samples, card, CropConfig(size_px=96, batch=2), torch.device(device)).batch(0)
    objective = objective_for(build_network(card), LossConfig()).to(device, memory_format=torch.channels_last)
    with torch.autocast("cpu", dtype, enabled=dtype is not None):
        return objective(batch)


@pytest.mark.parametrize("angle", ["calibrated", "aqe", "csl", "regression"])
def test_a_dense_step_stays_on_its_device_and_never_waits_for_it(angle, samples, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # which knows no `meta`
    loss = loss_of(card_of("dense", angle), samples, "meta")
    loss.backward()
    assert (loss.device.type, loss.shape) == ("meta", ())


@pytest.mark.parametrize("host", HOSTS)
def test_a_loss_stays_in_float32_when_layers_run_in_float16(host, samples):
    loss = loss_of(card_of(host), samples, "cpu", torch.float16)
    assert loss.dtype == torch.float32 and loss.isfinite()


@pytest.mark.parametrize("host", HOSTS)
def test_a_network_in_float16_places_its_boxes_in_float32(host):
    network = build_network(card_of(host)).eval()
    fold_batch_norm(network)
    with torch.inference_mode():
        prediction = network.half()(torch.randint(256, (1, 64, 96, 3), dtype=torch.uint8))
    assert prediction.references.dtype == torch.float32
    assert network.select(prediction, torch.tensor(0.0)).packed().isfinite().all()


def test_the_bundled_model_finds_the_same_in_float16_even_beside_flat_black():
    with open_scene(SAMPLE, (0.2, 0.35)) as scene:
        tile = scene.read(-64, 500, 320, 192)[None]
    single, half = (TorchBackend(find_model("fast"), "cpu", half=half)(tile, 0.0) for half in (False, True))
    is_object = single["scores"].max(1) > 0.1
    assert is_object.sum() > 5
    np.testing.assert_allclose(half["scores"], single["scores"], atol=0.02)
    np.testing.assert_allclose(half["box"][is_object, :2], single["box"][is_object, :2], atol=0.25)
