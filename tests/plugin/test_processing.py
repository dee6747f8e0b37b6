import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import processing
import pytest
from desktop import ENGINE_PYTHON, SAMPLE, click, screenshot, wait_until
from osgeo import gdal
from panel import check_everything, child_engines, last_settings, mosaic, rows
from qgis.core import (
    QgsApplication,
    QgsProcessingAlgRunnerTask,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingModelAlgorithm,
    QgsProcessingModelChildAlgorithm,
    QgsProcessingModelChildParameterSource,
    QgsVectorLayer,
)

pytestmark = pytest.mark.usefixtures("plugin")


@pytest.fixture
def review(home):
    return processing.run("aqe:detect", {"INPUT": str(SAMPLE), "OUTPUT": str(home / "review.gpkg")})["OUTPUT"]


def test_every_algorithm_has_help():
    algorithms = QgsApplication.processingRegistry().providerById("aqe").algorithms()
    described = {algorithm.name() for algorithm in algorithms if len(algorithm.shortHelpString()) > 100}
    assert described == {
        "detect",
        "count",
        "compare",
        "learn",
        "report",
        "exportresults",
        "exporttrainingdata",
        "retrain",
        "evaluate",
    }


def test_the_dialog_loads_a_styled_layer(sample, project):
    dialog = processing.createAlgorithmDialog("aqe:detect", {"INPUT": sample})
    dialog.show()
    screenshot("processing")
    click(dialog.runButton())
    (layer,) = wait_until(lambda: set(project.mapLayers().values()) - {sample})
    dialog.close()
    assert layer.featureCount() > 50
    assert layer.minimumValue(layer.fields().indexOf("score")) >= 0.3
    assert any("°" in item.label() for item in layer.renderer().legendSymbolItems())


def test_batch_mode(home):
    from processing.gui.BatchAlgorithmDialog import BatchAlgorithmDialog

    dialog = BatchAlgorithmDialog(QgsApplication.processingRegistry().createAlgorithmById("aqe:detect"))
    jobs = [{"INPUT": str(SAMPLE), "MIN_SCORE": score, "OUTPUT": str(home / f"{score}.gpkg")} for score in (0.3, 0.45)]
    if not hasattr(dialog, "execute"):
        pytest.skip("this QGIS takes a batch only from its table")
    dialog.show()
    dialog.execute(jobs)
    wait_until(lambda: (home / "0.45.gpkg").exists() and not QgsApplication.taskManager().countActiveTasks())
    dialog.close()
    assert len(rows(home / "0.3.gpkg")) > len(rows(home / "0.45.gpkg")) > 0


def test_a_model_chains_detection_and_export(home):
    source = QgsProcessingModelChildParameterSource
    model = QgsProcessingModelAlgorithm("chain", "tests")
    steps = {
        "detect": {"INPUT": source.fromStaticValue(str(SAMPLE))},
        "exportresults": {
            "INPUT": source.fromChildOutput("detect", "OUTPUT"),
            "OUTPUT": source.fromStaticValue(str(home / "boxes.geojson")),
        },
    }
    for name, parameters in steps.items():
        step = QgsProcessingModelChildAlgorithm(f"aqe:{name}")
        step.setChildId(name)
        for key, value in parameters.items():
            step.addParameterSources(key, [value])
        model.addChildAlgorithm(step)
    processing.run(model, {})
    assert len(json.loads((home / "boxes.geojson").read_text())["features"]) > 50


def test_a_review_is_overwritten_only_on_request(review):
    before = Path(review).read_bytes()
    values = {"INPUT": str(SAMPLE), "MIN_SCORE": 0.45, "OUTPUT": review}
    with pytest.raises(QgsProcessingException, match="exists"):
        processing.run("aqe:detect", values)
    assert Path(review).read_bytes() == before
    assert processing.run("aqe:detect", values | {"OVERWRITE": True})["COUNT"] == len(rows(review))


def test_overwrite_spares_a_review_with_decisions(review):
    check_everything(review)
    with pytest.raises(QgsProcessingException, match=r"review\.gpkg"):
        processing.run("aqe:detect", {"INPUT": str(SAMPLE), "OUTPUT": review, "OVERWRITE": True})
    assert {box["status"] for box in rows(review)} == {"accepted"}


def test_overwrite_spares_a_geopackage_of_other_layers(review, home):
    city = str(home / "city.gpkg")
    gdal.VectorTranslate(city, review, layers=["detections"], layerName="parcels")
    for algorithm, source in (("aqe:exportresults", review), ("aqe:detect", str(SAMPLE))):
        with pytest.raises(QgsProcessingException, match=r"city\.gpkg"):
            processing.run(algorithm, {"INPUT": source, "OUTPUT": city, "OVERWRITE": True})
    assert len(rows(city, "parcels")) > 50


def test_overwrite_spares_a_file_that_is_in_the_project(review, project, home):
    values = {"INPUT": review, "OUTPUT": str(home / "boxes.geojson"), "OVERWRITE": True}
    project.addMapLayer(QgsVectorLayer(processing.run("aqe:exportresults", values)["OUTPUT"], "exported"))
    with pytest.raises(QgsProcessingException, match="in the project as “exported”"):
        processing.run("aqe:exportresults", values)
    project.addMapLayer(QgsVectorLayer(f"{review}|layername=detections", "found"))
    with pytest.raises(QgsProcessingException, match="in the project as “found”"):
        processing.run("aqe:detect", {"INPUT": str(SAMPLE), "OUTPUT": review, "OVERWRITE": True})


def test_the_device_float32_and_the_second_look_reach_the_engine(home):
    choices = {"DEVICE": 1, "FLOAT32": True, "SECOND_LOOK": False}
    values = {"INPUT": str(SAMPLE), **choices, "OUTPUT": str(home / "boxes.gpkg")}
    settings = last_settings(processing.run("aqe:detect", values)["OUTPUT"])
    assert settings["device"] == "cpu"
    assert settings["precision"] == "float32"
    assert settings["second_look"] is False


def test_cancel_stops_the_engine(home, tmp_path):
    algorithm = QgsApplication.processingRegistry().algorithmById("aqe:detect")
    context = QgsProcessingContext()
    feedback = QgsProcessingFeedback()
    ended = []
    values = {"INPUT": str(mosaic(tmp_path, 8)), "OUTPUT": str(home / "large.gpkg")}
    task = QgsProcessingAlgRunnerTask(algorithm, values, context, feedback)
    task.executed.connect(lambda succeeded, _: ended.append(succeeded))
    QgsApplication.taskManager().addTask(task)
    wait_until(feedback.progress)
    task.cancel()
    assert wait_until(lambda: ended) == [False]
    assert child_engines() == []
    assert not (home / "large.gpkg").exists()


def test_training_data_and_evaluation(review, home):
    check_everything(review)
    chips = processing.run("aqe:exporttrainingdata", {"INPUT": review, "FORMAT": 0, "OUTPUT": str(home / "chips")})
    assert chips["COUNT"] > 50
    scored = processing.run("aqe:evaluate", {"FOLDER": chips["OUTPUT"], "OUTPUT": str(home / "report.html")})
    assert json.loads(scored["SCORES"])
    assert "small-vehicle" in (home / "report.html").read_text()


def test_retraining_refuses_a_review_with_no_decisions(review, home):
    with pytest.raises(QgsProcessingException, match="nothing to learn from"):
        processing.run("aqe:retrain", {"REVIEWS": [review], "OUTPUT": str(home / "m")})


@pytest.mark.slow
def test_retraining(review, home):
    check_everything(review)
    values = {"REVIEWS": [QgsVectorLayer(f"{review}|layername=detections")], "MINUTES": 0.1, "OUTPUT": str(home / "m")}
    retrained = processing.run("aqe:retrain", values)
    assert json.loads(Path(retrained["OUTPUT"], "card.json").read_text())["parent"]["name"] == "fast"


def test_qgis_process(plugin_zip, home, tmp_path):
    zipfile.ZipFile(plugin_zip).extractall(tmp_path / "profiles/default/python/plugins")
    # Debian's wrapper script is broken.
    programs = Path(QgsApplication.applicationDirPath())
    program = shutil.which("qgis_process.bin", path=programs) or programs / "qgis_process"
    variables = {"QGIS_CUSTOM_CONFIG_PATH": str(tmp_path), "AQE_PYTHON": str(ENGINE_PYTHON)}
    options = {"env": os.environ | variables, "cwd": home, "check": True}
    subprocess.run([program, "plugins", "enable", "aqe_plugin"], **options)
    subprocess.run([program, "run", "aqe:detect", "--", f"INPUT={SAMPLE}", "OUTPUT=boxes.gpkg"], **options)
    assert len(rows(home / "boxes.gpkg")) > 50


def test_learning_writes_a_copy_in_which_the_decisions_have_moved_the_rest(review, home):
    layer = QgsVectorLayer(f"{review}|layername=detections")
    cars = [box for box in layer.getFeatures() if box["class"] == "small-vehicle"]
    status = layer.fields().indexOf("status")
    layer.dataProvider().changeAttributeValues({box.id(): {status: "rejected"} for box in cars[:10]})
    result = processing.run("aqe:learn", {"INPUT": layer, "OUTPUT": str(home / "learnt.gpkg")})
    learnt = QgsVectorLayer(f"{result['OUTPUT']}|layername=detections")
    assert result["COUNT"] >= len(cars) - 10
    assert sum(learnt.getFeature(box.id())["confidence"] < box["confidence"] for box in cars[10:]) > len(cars) / 2
