"""The bundled models and the sample scene, installed as the package `aqe_resources`."""
