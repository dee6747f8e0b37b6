"""Model folders for tests."""

import json
import shutil

from aqe_engine.models.catalogue import find_model


def copy_of_fast(folder, rename=None, **changes):
    """Copy the bundled model to `folder`, with some classes renamed and some keys of its card changed."""
    shutil.copytree(find_model("fast").folder, folder)
    card = json.loads((folder / "card.json").read_text(encoding="utf-8"))
    for each in card["classes"]:
        each["name"] = (rename or {}).get(each["name"], each["name"])
    (folder / "card.json").write_text(json.dumps(card | changes), encoding="utf-8")
    return folder
