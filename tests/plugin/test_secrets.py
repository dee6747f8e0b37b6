"""Rasters behind a signature, a password or a key work, and the secret is written and shown nowhere."""

import json
import subprocess
import uuid
from pathlib import Path

import processing
import pytest
from desktop import ENGINE_PYTHON, click, wait_until, zoom_to
from panel import check_everything, choose_more, finish, rows, run
from private_server import KEY_ID, LOGIN, SIGNATURE, WORD
from qgis.core import (
    Qgis,
    QgsApplication,
    QgsAuthMethodConfig,
    QgsProcessingContext,
    QgsProcessingException,
    QgsRasterLayer,
    QgsSettings,
)
from qgis.PyQt.QtWidgets import QApplication, QLabel, QTextEdit

KINDS = ["signature", "authcfg", "credential"]


@pytest.fixture(scope="module")
def host():
    command = [ENGINE_PYTHON, "-I", Path(__file__).with_name("private_server.py")]
    with subprocess.Popen(command, env={}, stdout=subprocess.PIPE) as server:
        yield f"127.0.0.1:{int(server.stdout.readline())}"
        server.kill()


@pytest.fixture
def add_private(host, iface, project):
    def add(kind):
        # GDAL remembers what it has read, and QGIS the credentials of each bucket.
        path = f"b{uuid.uuid4().hex}/scene.tif"
        if kind == "signature":
            source = f"/vsicurl/http://{host}/{path}?sig={SIGNATURE}"
        elif kind == "authcfg":
            source = f"/vsicurl/http://{host}/{path} authcfg='{stored_login()}'"
        else:
            if Qgis.QGIS_VERSION_INT < 34000:
                pytest.skip("credentials in a layer's source came with QGIS 3.40")
            options = {
                "AWS_ACCESS_KEY_ID": KEY_ID,
                "AWS_SECRET_ACCESS_KEY": SIGNATURE,
                "AWS_S3_ENDPOINT": host,
                "AWS_HTTPS": "NO",
                "AWS_VIRTUAL_HOSTING": "FALSE",
            }
            source = f"/vsis3/{path}" + "".join(f"|credential:{name}={value}" for name, value in options.items())
        layer = QgsRasterLayer(source, source.rpartition("/")[2])
        assert layer.isValid()
        return zoom_to(iface, project.addMapLayer(layer))

    return add


def stored_login():
    manager = QgsApplication.authManager()
    assert manager.setMasterPassword("master", True)
    login = QgsAuthMethodConfig("Basic")
    login.setName("imagery")
    login.setConfigMap({"username": "ann", "password": LOGIN.replace("@", "%40")})
    assert manager.storeAuthenticationConfig(login)[0]
    return login.id()


@pytest.fixture
def log():
    lines = []

    def keep(message, tag, _):
        if tag == "AQE Detector":
            lines.append(message)

    signal = QgsApplication.messageLog().messageReceived[str, str, Qgis.MessageLevel]
    signal.connect(keep)
    yield lines
    signal.disconnect(keep)


def stored_settings():
    settings = QgsSettings()
    return str([settings.value(key) for key in settings.allKeys() if key.startswith("aqe_detector")])


def files_with_the_secret(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    return [path.name for path in files if WORD in str(path.relative_to(folder)) or WORD.encode() in path.read_bytes()]


@pytest.mark.parametrize("kind", KINDS)
def test_the_panel_detects_and_exports_chips(dock, add_private, home, log, kind):
    add_private(kind)
    choose_more(dock, "Copy as a shell command")
    command = QApplication.clipboard().text()
    assert "scene.tif" in command
    assert "signature is left out" in dock.detect.panel.status.text() or "variables" in dock.detect.panel.status.text()

    click(dock.detect.run_button)
    settings_in_mid_run = stored_settings()
    finish(dock.detect.panel)
    review = dock.review.path
    assert review.name == "scene-boxes.gpkg"
    assert len(rows(review)) > 50

    check_everything(review)
    dock.review.export_action.trigger()
    dialog = wait_until(QApplication.activeModalWidget)
    dialog.format.setCurrentText("Training chips, DOTA labels")
    click(dialog.export_button)
    try:
        finish(dialog.panel)
        shown = [label.text() for label in dock.findChildren(QLabel)]
    finally:
        dialog.reject()
    assert list(home.glob("*-dota/images/*"))
    assert "scene.tif" in settings_in_mid_run
    assert "scene.tif" in str(log)
    assert WORD not in str([command, settings_in_mid_run, log, shown])
    assert files_with_the_secret(home) == []


@pytest.mark.parametrize("kind", KINDS)
def test_processings_log_and_history(plugin, add_private, home, kind):
    layer = add_private(kind)
    review = home / "boxes.gpkg"
    dialog = processing.createAlgorithmDialog("aqe:detect", {"INPUT": layer, "OUTPUT": str(review)})
    dialog.show()
    click(dialog.runButton())
    wait_until(lambda: dialog.wasExecuted() and dialog.runButton().isEnabled())
    text = dialog.findChild(QTextEdit, "txtLog").toPlainText()
    dialog.close()
    assert "Input parameters" in text
    assert len(rows(review)) > 50
    assert WORD not in text
    profile = Path(QgsApplication.qgisSettingsDirPath())
    histories = [path.read_bytes() for path in [*profile.glob("user-history.db"), *profile.rglob("processing.log")]]
    assert any(b"aqe:detect" in history for history in histories)
    assert not any(WORD.encode() in history for history in histories)

    check_everything(review)
    values = {"REVIEW": str(review), "OUTPUT": str(home / "report.html")}
    assert json.loads(processing.run("aqe:evaluate", values)["SCORES"])
    assert files_with_the_secret(home) == []


def test_an_address_that_fails_is_named_without_its_signature(plugin, host, home):
    values = {"INPUT": f"/vsicurl/http://{host}/gone.tif?sig={SIGNATURE}", "OUTPUT": str(home / "boxes.gpkg")}
    with pytest.raises(QgsProcessingException, match=r"gone\.tif") as failure:
        processing.run("aqe:detect", values)
    algorithm = QgsApplication.processingRegistry().algorithmById("aqe:detect")
    assert WORD not in str(failure.value) + algorithm.asPythonCommand(values, QgsProcessingContext())


def test_a_review_whose_raster_left_the_project_asks_for_it(dock, add_private, project, home):
    layer = add_private("signature")
    check_everything(review := run(dock))
    project.removeMapLayer(layer)
    with pytest.raises(QgsProcessingException, match="add that raster to the project"):
        processing.run("aqe:exporttrainingdata", {"INPUT": str(review), "OUTPUT": str(home / "chips")})


def test_one_servers_password_is_not_offered_to_another(dock, add_private, home):
    reviews = []
    for kind in ("authcfg", "signature"):
        dock.detect.form.raster.setLayer(add_private(kind))
        reviews.append(str(run(dock)))
    with pytest.raises(QgsProcessingException, match="different logins"):
        processing.run("aqe:retrain", {"REVIEWS": reviews, "OUTPUT": str(home / "model")})


@pytest.mark.parametrize("kind", ["signature", "authcfg"])
def test_a_stopped_detection_takes_its_secret_from_the_layer_again(dock, add_private, project, home, kind):
    layer = add_private(kind)
    source = layer.source()
    click(dock.detect.run_button)
    (home / "scene-boxes.gpkg.partial").mkdir(exist_ok=True)
    click(dock.detect.panel.cancel_button)
    project.removeMapLayer(layer)
    click(dock.detect.pending.continue_button)
    assert "Add scene.tif to the project again" in dock.detect.panel.error.text()

    project.addMapLayer(QgsRasterLayer(source, "again"))
    click(dock.detect.pending.continue_button)
    finish(dock.detect.panel)
    assert len(rows(dock.review.path)) > 50


def test_the_addresses_that_the_first_release_stored_are_removed(plugin, iface):
    QgsSettings().setValue("aqe_detector/runs", json.dumps([{"arguments": ["detect", f"https://h/a.tif?s={WORD}"]}]))
    iface.newProject(False)
    assert WORD not in stored_settings()
