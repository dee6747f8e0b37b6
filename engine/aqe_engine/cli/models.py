"""`aqe models`."""

from pathlib import Path

import click

from aqe_engine.cli.console import Console, with_console
from aqe_engine.cli.parameters import PATH
from aqe_engine.errors import AqeError


@click.group(invoke_without_command=True)
@with_console
def models(console: Console) -> None:
    """List the models, with their lineage and terms."""
    if click.get_current_context().invoked_subcommand:
        return
    import msgspec

    from aqe_engine.devices import choose_device
    from aqe_engine.models.catalogue import default_name, listed_folders
    from aqe_engine.models.folder import open_model

    default = default_name(choose_device("auto"))
    listed = []
    lines = []
    for name, folder in listed_folders().items():
        try:
            card = open_model(folder).card
        except AqeError as error:
            console.warning(str(error))
            continue
        listed.append({"name": name, "path": folder, "default": name == default, "card": msgspec.to_builtins(card)})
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
@with_console
def add(console: Console, path: Path) -> None:
    """Copy a model folder, or a zip of one, to where it can be used by name."""
    from aqe_engine.jobs.add_model import add_model

    folder = add_model(path).folder
    console.result(f"Added. Use it with --model {folder.name}", name=folder.name, path=folder)
