"""What a data set declares about itself: its class list, and which images are for training, validation or testing."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import yaml

from aqe_engine.errors import AqeError
from aqe_training.labels.annotation import Annotation, class_name, numbered_lines, read_text

_SPLIT_FOLDER = re.compile(r"(?:.*[-_ ])?(train|val|test)(?:ing|id|idation)?(?:[-_ ]?(?:\d+|set|images))?", re.I)
_SPLITS = ("test", "val", "train")  # the last wins: one folder named for both leaves no validation data
_CLASS_LISTS = ("classes.txt", "obj.names")
_YAML = (".yaml", ".yml")
_MOST_YAML_VALUES = 1_000_000
_DEEPEST_YAML = 20
_LEVELS_ABOVE = 2  # `labels/val` is read with the data.yaml of the set that it belongs to


class _Category(msgspec.Struct):
    id: int
    name: str


class _Notes(msgspec.Struct):
    categories: list[_Category]


@dataclass
class Layout:
    root: Path
    names: dict[int, str] = field(default_factory=dict)
    listed: dict[Path | str, str] = field(default_factory=dict)
    """The split of folders, image files and image stems."""

    def split_of(self, image: Path, annotation: Annotation) -> str:
        """Return `train`, `val` or `test`."""
        keys: list[Path | str] = [image, *image.parents, image.stem, image.name] if self.listed else []
        if split := next((self.listed[key] for key in keys if key in self.listed), None):
            return split
        folders = [part for path in (image, annotation.file) for part in path.parent.parts[len(self.root.parts) :]]
        return next(filter(None, map(split_named, (*folders, annotation.subset))), "train")


def split_named(name: str) -> str | None:
    """Return the split that a folder or a subset is named for, such as `val` for `Validation` or `val2017`."""
    return match[1].lower() if (match := _SPLIT_FOLDER.fullmatch(name)) else None


def read_layout(root: Path, files: list[Path]) -> Layout:
    layout = Layout(root)
    above = [path for folder in root.parents[:_LEVELS_ABOVE] for path in _declarations_in(folder)]
    inside = [path for path in files if path.suffix.lower() in _YAML or path.name.lower() in _CLASS_LISTS]
    declared = {path: names for path in inside if (names := _names(path))}
    if len({tuple(names.items()) for names in declared.values()}) > 1:
        raise AqeError(f"{' and '.join(map(str, declared))} list different classes. Name one data set's own folder.")
    layout.names = next(filter(None, map(_names, [*declared, *above])), layout.names)

    image_sets = [path for path in files if path.stem.isalpha() and "imagesets" in str(path.parent).lower()]
    for split in _SPLITS:
        for path in image_sets:
            if split_named(path.stem) == split:
                layout.listed |= {Path(line).name: split for _, line in numbered_lines(read_text(path))}
        for path in declared:
            if path.suffix.lower() in _YAML:
                layout.listed |= dict.fromkeys(_entries(path, split), split)
    return layout


def _declarations_in(folder: Path) -> list[Path]:
    return [
        path
        for name in ("data.yaml", "dataset.yaml", "classes.yaml", *_CLASS_LISTS)
        if (path := folder / name).is_file()
    ]


def _names(path: Path) -> dict[int, str]:
    if path.name.lower() in _CLASS_LISTS:
        listed = list(filter(None, map(str.strip, read_text(path).split("\n"))))
        return _label_studios_numbers(path.with_name("notes.json"), listed) or dict(enumerate(listed))
    settings = _settings(path)
    names = settings.get("names", settings if all(map(str.isdecimal, settings)) else [])
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
    if isinstance(names, str) or not all(
        str(i).isdecimal() and isinstance(name, str) and name.strip() for i, name in pairs
    ):
        raise AqeError(f"{path}: `names` must be a list of class names, or a name for each number.")
    return dict(sorted((int(i), class_name(name, path, f"class {i}")) for i, name in pairs))


def _label_studios_numbers(notes: Path, listed: list[str]) -> dict[int, str]:
    """A project may number its classes as it likes, which its classes.txt does not show."""
    try:
        categories = msgspec.json.decode(notes.read_bytes(), type=_Notes, strict=False).categories
    except (OSError, msgspec.DecodeError, RecursionError):
        return {}
    return {each.id: each.name for each in categories} if [each.name for each in categories] == listed else {}


def _settings(path: Path) -> dict[str, Any]:
    try:
        text = read_text(path)
        _check_size(text, path)
        # The base loader keeps every value text, so a class named `no` or `1.10` stays what it is.
        settings = yaml.load(text, yaml.BaseLoader)  # nosec B506
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "at").split()).rstrip(" ^")
        raise AqeError(f"{path} is not valid YAML: {cause}") from error
    return settings if isinstance(settings, dict) else {}


def _check_size(text: str, path: Path) -> None:
    """Refuse YAML that is nested deeply, or whose aliases of aliases would unfold into more than any class list."""
    sizes: dict[str, int] = {}
    opened: list[tuple[str, int]] = []
    values = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor or "", values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before = opened.pop()
            sizes[anchor] = values - values_before
        values += sizes.get(event.anchor or "", 1) if isinstance(event, yaml.AliasEvent) else 1
        if values > _MOST_YAML_VALUES or len(opened) > _DEEPEST_YAML:
            raise AqeError(f"{path} is nested too deeply, or unfolds too far, to describe a data set. Simplify it.")


def _entries(config: Path, split: str) -> list[Path]:
    """Return the folders and images that a data.yaml gives for a split."""
    value = _settings(config).get(split) or []
    found = []
    for entry in value if isinstance(value, list) else [value]:
        if not isinstance(entry, str):
            raise AqeError(f"{config}: `{split}` must be a path, or a list of paths.")
        if (path := _relocated(entry, config.parent)) and path.suffix.lower() == ".txt":
            found += [_relocated(line, config.parent) for _, line in numbered_lines(read_text(path))]
        else:
            found.append(path)
    return [path for path in found if path]


def _relocated(entry: str, folder: Path) -> Path | None:
    """Paths in a data.yaml are often another machine's, so take the longest tail of one that exists in `folder`."""
    parts = [part for part in entry.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    return next((path for start in range(len(parts)) if (path := folder.joinpath(*parts[start:])).exists()), None)
