"""These tests run inside the QGIS desktop: start them with scripts/test-plugin."""

from desktop_fixtures import *  # noqa: F403
