"""Settings for every test outside QGIS; pytest loads this as a plugin."""

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_models_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("AQE_MODELS", str(tmp_path_factory.mktemp("models")))
