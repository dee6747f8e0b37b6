"""`aqe models`."""

from pathlib import Path

import click

from aqe_engine.cli.console import Console, with_console
from aqe_engine.cli.parameters import PATH, overwrite_option
from aqe_engine.errors import AqeError


@click.group(invoke_without_command=True)
@with_console
def models(console: Console) -> None:
    """List the models, with their lineage and terms."""
    if click.get_current_context().invoked_subcommand:
        return
    import msgspec

    from aqe_engine.devices import choose_device
    from aqe_engine.models.catalogue import added_folders, default_name, listed_folders
    from aqe_engine.models.folder import open_model

    default = default_name(choose_device("auto"))
    added = added_folders()
    listed = []
    lines = []
    for name, folder in listed_folders().items():
        try:
            card = open_model(folder).card
        except AqeError as error:
            console.warning(str(error))
            continue
        standing = {"default": name == default, "bundled": name not in added}
        listed.append({"name": name, "path": folder, **standing, "card": msgspec.to_builtins(card)})
        details = [
            card.description,
            f"Classes: {', '.join(card.names)}",
            card.parent and f"Trained from: {card.parent.name} ({card.parent.hash[:8]})",
            card.terms and f"Terms: {card.terms}",
            f"Folder: {folder}",
        ]
        lines += [f"{name} (default)" if name == default else name, *(f"  {line}" for line in details if line)]
    console.result("\n".join(lines), models=listed)


@models.command()
@click.argument("path", type=PATH)
@click.option("--name", help="[default: that of the file or folder]")
@with_console
def add(console: Console, path: Path, name: str | None) -> None:
    """Copy a model folder, a zip of one, or an Ultralytics OBB export (.onnx) to where it can be used by name."""
    from aqe_engine.jobs.add_model import add_model

    folder = add_model(path, name).folder
    console.result(f"Added. Use it with --model {folder.name}", name=folder.name, path=folder)


@models.command(context_settings={"ignore_unknown_options": True})  # so that a leading hyphen gets its own refusal
@click.argument("name")
@click.argument("new_name")
@with_console
def rename(console: Console, name: str, new_name: str) -> None:
    """Rename a model that was added or retrained."""
    from aqe_engine.jobs.manage_models import rename_model

    folder = rename_model(name, new_name)
    console.result(f"Renamed. Use it with --model {new_name}", name=new_name, path=folder)


@models.command()
@click.argument("name")
@with_console
def delete(console: Console, name: str) -> None:
    """Delete, for good, a model that was added or retrained."""
    from aqe_engine.jobs.manage_models import delete_model

    delete_model(name)
    console.result(f"Deleted {name}.", name=name)


@models.command()
@click.argument("name")
@click.option("-o", "--output", type=PATH, required=True, metavar="ZIP", help="The file to write.")
@overwrite_option
@with_console
def export(console: Console, name: str, output: Path, overwrite: bool) -> None:
    """Write a model as one zip, which `aqe models add` takes on another computer."""
    from aqe_engine.jobs.manage_models import export_model

    export_model(name, output, overwrite=overwrite)
    console.result(f"Wrote {output}.", output=output)
