"""`aqe models rename`, `delete` and `export`."""

import os
import zipfile

import pytest

from aqe_engine.models.catalogue import added_folders, find_model, models_folder
from support.command import fails, succeeds
from support.models import copy_of_fast
from support.obb_exports import write_export


@pytest.fixture
def best(tmp_path):
    succeeds("models", "add", write_export(tmp_path / "best.onnx"))
    return find_model("best")


def test_a_renamed_model_keeps_its_hash_and_its_children(best):
    digest = best.hash
    copy_of_fast(models_folder() / "child", parent={"name": "best", "hash": digest})
    copy_of_fast(models_folder() / "stranger", parent={"name": "best", "hash": "another model of that name"})
    succeeds("models", "rename", "best", "Zoë's buoys")
    assert set(added_folders()) == {"Zoë's buoys", "child", "stranger"}
    renamed = find_model("Zoë's buoys")
    assert (renamed.card.name, renamed.hash) == ("Zoë's buoys", digest)
    assert [find_model(name).card.parent.name for name in ("child", "stranger")] == ["Zoë's buoys", "best"]


@pytest.mark.parametrize("name", ["", "..", "../out", "a/b", "a\\b", "12:30", "-x", "end.", "x" * 81, "fast", "taken"])
def test_an_unfit_or_taken_name_changes_nothing(name, best, tmp_path):
    succeeds("models", "add", tmp_path / "best.onnx", "--name", "taken")
    assert "named" in fails("models", "rename", "best", name)
    assert "named" in fails("models", "add", tmp_path / "best.onnx", f"--name={name}")
    assert sorted(path.name for path in models_folder().iterdir()) == ["best", "taken"]


def test_only_an_added_model_is_deleted_even_a_damaged_one(best, tmp_path):
    elsewhere = copy_of_fast(tmp_path / "elsewhere")
    assert "no added model" in fails("models", "delete", elsewhere)
    assert "cannot be renamed" in fails("models", "rename", "fast", "slow")
    (best.folder / "card.json").write_text("{")
    succeeds("models", "delete", "best")
    assert not list(models_folder().iterdir())
    assert find_model(elsewhere)


@pytest.mark.skipif(os.name == "nt", reason="making a link needs a privilege")
def test_deleting_a_link_leaves_what_it_points_to(tmp_path):
    (models_folder() / "linked").symlink_to(copy_of_fast(tmp_path / "shared"))
    succeeds("models", "delete", "linked")
    assert not added_folders()
    assert find_model(tmp_path / "shared")


def test_an_exported_model_is_added_again_as_it_was(best, tmp_path):
    (best.folder / "notes.txt").write_text("private")
    output = tmp_path / "sent.zip"
    succeeds("models", "export", "best", "-o", output)
    with zipfile.ZipFile(output) as archive:
        assert sorted(archive.namelist()) == ["best/card.json", "best/float32.onnx"]
    succeeds("models", "add", output)
    assert (find_model("sent").card, find_model("sent").hash) == (best.card, best.hash)

    assert "already exists" in fails("models", "export", "best", "-o", output)
    succeeds("models", "export", "best", "-o", output, "--overwrite")
    assert "ends in .zip" in fails("models", "export", "best", "-o", tmp_path / "best.onnx", "--overwrite")
    best.onnx("float32").write_bytes(b"spoilt")
    assert "damaged" in fails("models", "export", "best", "-o", tmp_path / "other.zip")
