"""The network computes what its reference does, in torch and in ONNX, and survives a full GPU."""

import numpy as np
import pytest
import rasterio
import safetensors.torch
import torch

from aqe_engine.errors import AqeError
from aqe_engine.imagery.scene import open_scene
from aqe_engine.models.card import Architecture, Card, ObjectClass
from aqe_engine.models.catalogue import find_model
from aqe_engine.network.detector import Detector
from aqe_engine.network.weights import build_network
from aqe_engine.search.runner import load_runner
from aqe_engine.search.torch_runner import TorchRunner
from support.places import SAMPLE, reference

REFERENCES = {
    "fast": Architecture(backbone="mobilenetv4_conv_small.e2400_r224_in1k", widths=(48, 96, 128), units=(2, 1, 1)),
    "accurate": Architecture(backbone="resnet18.a1_in1k", widths=(128, 160, 192), units=(2, 2, 2), class_kernel=3),
}


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """On a busy machine, torch's threads spend far longer waiting for each other than working."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def tiles():
    with open_scene(SAMPLE, (0.2, 0.35)) as scene:
        return np.stack([scene.read(160 * i, 500, 192, 320) for i in range(5)])


@pytest.mark.parametrize("name", REFERENCES)
def test_raw_outputs_match_the_reference(name):
    classes = tuple(ObjectClass(str(label)) for label in range(15))
    network = build_network(Card(name=name, classes=classes, architecture=REFERENCES[name])).eval()
    network.load_state_dict(safetensors.torch.load_file(reference(f"models/{name}.safetensors")))
    with rasterio.open(reference("data/rasters/scenes/colorado_cars_15cm.tif")) as file, torch.no_grad():
        prediction = network(torch.from_numpy(file.read()[:, :224, :352]).permute(1, 2, 0)[None])
    expected = np.load(reference("models/expected-outputs.npz"))[name].reshape(1617, 23)
    assert np.abs(torch.cat([prediction.logits[0], prediction.codes[0]], 1).numpy() - expected).max() < 0.01
    if name == "fast":
        box, sigma = network.code.decode(prediction.codes[0, 503], prediction.references[0, 503])
        assert box.tolist() == pytest.approx([155.76, 95.04, 14.11, 30.51, -0.0063], abs=0.01)
        assert (sigma.item(), prediction.logits[0, 503, 4].sigmoid().item()) == pytest.approx((0.0415, 0.659), abs=1e-3)


def test_onnx_agrees_with_torch(tiles):
    model = find_model("fast")
    by_onnx = load_runner(model, "cpu", "float32", 1)(tiles, 0.0)
    by_torch = TorchRunner(model, "cpu", half=False)(tiles, 0.0)
    is_object = by_torch[:, 9:].max(1) > 0.1
    assert is_object.sum() > 20
    np.testing.assert_allclose(by_onnx[:, 9:], by_torch[:, 9:], atol=1e-3)
    np.testing.assert_allclose(by_onnx[is_object], by_torch[is_object], atol=0.01)


def limit_memory(monkeypatch, images):
    """Make every network run out of memory on more than so many images, and return the batch sizes that it is given."""
    normalise, sizes = Detector.normalise, []

    def within_memory(self, pixels):
        sizes.append(len(pixels))
        if len(pixels) > images:
            raise torch.OutOfMemoryError("out of memory")
        return normalise(self, pixels)

    monkeypatch.setattr(Detector, "normalise", within_memory)
    return sizes


def test_running_out_of_memory_lowers_the_batch_for_good(tiles, monkeypatch):
    runner = TorchRunner(find_model("fast"), "cpu", half=False)
    expected = runner(tiles, 0.0)
    sizes = limit_memory(monkeypatch, 2)
    np.testing.assert_allclose(runner(tiles, 0.0)[:, [0, 1, 2, 13]], expected[:, [0, 1, 2, 13]], atol=1e-4)
    assert (sizes[0], max(sizes[1:])) == (5, 2)
    sizes.clear()
    runner(tiles, 0.5)
    assert max(sizes) == 2


def test_no_room_for_one_tile_is_a_message(tiles, monkeypatch):
    runner = TorchRunner(find_model("fast"), "cpu", half=False)
    limit_memory(monkeypatch, 0)
    with pytest.raises(AqeError, match="--tile-size"):
        runner(tiles, 0.5)
