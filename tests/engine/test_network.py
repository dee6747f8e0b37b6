"""The network computes the same in torch and in ONNX, and survives a full GPU."""

import math

import numpy as np
import pytest
import torch

from aqe_engine.backends.loading import load_backend
from aqe_engine.backends.onnx_backend import open_session
from aqe_engine.backends.torch_backend import TorchBackend
from aqe_engine.errors import AqeError
from aqe_engine.imagery.scene import open_scene
from aqe_engine.models.catalogue import find_model
from aqe_engine.models.folder import open_model
from aqe_engine.network.codes import CalibratedCode
from aqe_engine.network.detector import Detector
from aqe_engine.network.weights import load_network
from support.places import ROOT, SAMPLE

BUNDLED = sorted(path.parent for path in ROOT.glob("resources/models/*/float32.onnx"))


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


@pytest.mark.parametrize("folder", [ROOT / "tests/fixtures/model-v1", *BUNDLED], ids=lambda folder: folder.name)
def test_stored_weights_give_what_the_graph_stored_with_them_does(folder, tiles):
    """Those graphs were exported earlier, so a change to what the network computes cannot pass unseen."""
    model = open_model(folder)
    network = load_network(model)
    with torch.no_grad():
        by_torch = network.select(network(torch.from_numpy(tiles)), torch.tensor(0.0))
    feed = {"pixels": tiles, "min_score": np.array(0, np.float32)}
    (by_onnx,) = open_session(model.onnx("float32")).run(None, feed)
    is_likely = by_torch.scores.amax(1) >= by_torch.scores.amax(1).topk(50).values.min()
    np.testing.assert_allclose(by_onnx[is_likely.numpy()], by_torch.packed()[is_likely], atol=0.01)


def test_the_default_code_decodes_as_the_manual_says():
    theta = 0.3
    aspect = math.log(4)
    codes = CalibratedCode().assemble(
        offset=torch.tensor([0.5, -1.0]),
        size=torch.tensor([math.log(2)]),
        aspect=aspect * torch.tensor([math.cos(2 * theta), math.sin(2 * theta)]),
        angle=torch.tensor([math.cos(4 * theta), math.sin(4 * theta)]),
        sigma=torch.tensor([-math.log(9)]),
    )
    box, sigma = CalibratedCode().decode(codes, torch.tensor([100.0, 50.0, 8.0]))
    assert box.tolist() == pytest.approx([104, 42, 32, 8, theta])
    assert sigma.item() == pytest.approx(0.104)


def test_onnx_agrees_with_torch(tiles):
    model = find_model("fast")
    by_onnx = load_backend(model, "cpu", "float32", 1)(tiles, 0.0)
    by_torch = TorchBackend(model, "cpu", half=False)(tiles, 0.0)
    is_object = by_torch["scores"].max(1) > 0.1
    assert is_object.sum() > 20
    np.testing.assert_allclose(by_onnx["scores"], by_torch["scores"], atol=1e-3)
    for part in ("image", "anchor", "box", "sigma_rad"):
        np.testing.assert_allclose(by_onnx[part][is_object], by_torch[part][is_object], atol=0.01)


def limit_memory(monkeypatch, images):
    """Make every network run out of memory on more than so many images, and return the batch sizes that it is given."""
    normalise = Detector.normalise
    sizes = []

    def within_memory(self, pixels):
        sizes.append(len(pixels))
        if len(pixels) > images:
            raise torch.OutOfMemoryError("out of memory")
        return normalise(self, pixels)

    monkeypatch.setattr(Detector, "normalise", within_memory)
    return sizes


def test_running_out_of_memory_lowers_the_batch_for_good(tiles, monkeypatch):
    backend = TorchBackend(find_model("fast"), "cpu", half=False)
    expected = backend(tiles, 0.0)
    sizes = limit_memory(monkeypatch, 2)
    found = backend(tiles, 0.0)
    for part in ("image", "anchor", "scores"):
        np.testing.assert_allclose(found[part], expected[part], atol=1e-4)
    assert (sizes[0], max(sizes[1:])) == (5, 2)
    sizes.clear()
    backend(tiles, 0.5)
    assert max(sizes) == 2


def test_no_room_for_one_tile_is_a_message(tiles, monkeypatch):
    backend = TorchBackend(find_model("fast"), "cpu", half=False)
    limit_memory(monkeypatch, 0)
    with pytest.raises(AqeError, match="--tile-size"):
        backend(tiles, 0.5)


def test_a_card_that_overflows_in_half_precision_goes_on_in_float32(tiles, monkeypatch):
    expected = TorchBackend(find_model("fast"), "cpu", half=False)(tiles[:1], 0.2)
    normalise = Detector.normalise

    def overflowing(self, pixels):
        images = normalise(self, pixels)
        return images * math.inf if images.dtype == torch.float16 else images

    monkeypatch.setattr(Detector, "normalise", overflowing)
    found = TorchBackend(find_model("fast"), "cpu", half=True)(tiles[:1], 0.2)
    assert len(found) > 5
    np.testing.assert_allclose(found["box"], expected["box"], atol=1e-3)

    monkeypatch.setattr(Detector, "normalise", lambda self, pixels: normalise(self, pixels) * math.nan)
    with pytest.raises(AqeError, match="gives no numbers"):
        TorchBackend(find_model("fast"), "cpu", half=True)(tiles[:1], 0.2)
