import pytest

from aqe_engine.models.card import Architecture


@pytest.fixture
def without_onnx(monkeypatch):
    """Write and run models through torch alone. Exporting one takes longer than a short test's training."""
    monkeypatch.setattr(Architecture, "has_onnx", False)
