"""Settings for every test outside QGIS; tests/conftest.py loads them."""

# Before any command runs in this process: `aqe detect` hides pandas from pyogrio, which remembers that.
import os
from unittest import mock

import pyogrio  # noqa: F401
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_models_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("AQE_MODELS", str(tmp_path_factory.mktemp("models")))


@pytest.fixture(autouse=True)
def own_environment():
    """A Dask cluster leaves OMP_NUM_THREADS=1 behind, and later tests' child processes would then round differently."""
    with mock.patch.dict(os.environ):
        yield
