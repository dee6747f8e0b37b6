"""Label files that no tool would write, but a script or an accident can, get a message at once and no traceback."""

import json

import pytest

from support.command import fails
from support.rasters import noise

LABEL = "0 .1 .1 .5 .1 .5 .3 .1 .3\n"
ALIASES = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]\n" for level in range(1, 10)
)


def shapes(label="ship", far=30):
    return json.dumps({"shapes": [{"label": label, "points": [[1, 1], [far, 1], [far, 9], [1, 9]]}]})


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.txt": LABEL, "data.yaml": f"{ALIASES}names: [ship]\ntrain: *a9\n"}, "unfolds too far"),
        ({"a.txt": LABEL, "data.yaml": "names: " + "[" * 5000 + "]" * 5000}, "nested too deeply"),
        ({"a.txt": LABEL, "data.yaml": "names: [ship]\ntrain: &a [*a]\n"}, "data.yaml"),
        ({"a.txt": LABEL, "data.yaml": "names: [ship]\ntrain: [[a]]\n"}, "must be a path"),
        ({"a.txt": LABEL, "data.yaml": 'names: ["\\ud800"]\n'}, "data.yaml"),
        ({"a.json": '{"shapes": ' + "[" * 500_000 + "]" * 500_000 + "}"}, "nested too deeply"),
        ({"a.json": shapes(label="\ud800")}, "a.json"),
        ({"a.json": shapes(far=1e30)}, "far beyond any image"),
        ({"a.json": shapes(far=10**400)}, "a.json"),
        ({"a.txt": "1 1 1e30 1 1e30 9 1 9 ship 0\n"}, "line 1: 1e30 lies far beyond any image"),
        ({"a.xml": "<annotation>" + "<object>" * 50_000 + "</object>" * 50_000 + "</annotation>"}, "has no class"),
    ],
    ids=lambda value: value if isinstance(value, str) else "+".join(value),
)
def test_the_message_names_the_cause(files, cause, tmp_path):
    noise().write(tmp_path / "a.png", crs=None, transform=None)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert cause in fails("evaluate", tmp_path)
