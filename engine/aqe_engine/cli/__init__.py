"""The `aqe` command. Its modules import heavy libraries only once they run, so that `--help` is instant."""

from importlib.metadata import entry_points

import click

from aqe_contract.addresses import redacted
from aqe_engine import __version__
from aqe_engine.cli.compare import compare
from aqe_engine.cli.count import count
from aqe_engine.cli.detect import detect, new, view
from aqe_engine.cli.doctor import doctor
from aqe_engine.cli.find import find
from aqe_engine.cli.learn import describe, learn
from aqe_engine.cli.models import models
from aqe_engine.cli.report import report
from aqe_engine.cli.standby import standby


class _Commands(click.Group):
    """The engine's commands, and those that other packages add under the entry point group `aqe.commands`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *entry_points(group="aqe.commands").names})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.commands:
            return self.commands[cmd_name]
        return next((entry.load() for entry in entry_points(group="aqe.commands", name=cmd_name)), None)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            if redacted(error.message) == error.message:
                raise
            # click quotes the arguments that it cannot place.
            raise click.UsageError(redacted(error.message), error.ctx) from None


@click.group(
    "aqe",
    cls=_Commands,
    commands=[detect, new, view, learn, describe, find, count, compare, report, models, doctor, standby],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__)
def main() -> None:
    """Find oriented objects in overhead imagery, with boxes that say how sure their angle is."""
