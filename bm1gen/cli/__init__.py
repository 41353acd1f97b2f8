"""The command line: one thin module for each command."""

import json
import sys
import warnings
from importlib import import_module

import click

from bm1gen.errors import Bm1genError, Bm1genWarning, make_unknown_name_error

COMMANDS = tuple("generate simulate fit build flash upload infer emulate boards explore faults energy".split())


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            raise click.UsageError(str(make_unknown_name_error("command", cmd_name, COMMANDS)))
        return import_module(f"bm1gen.cli.{cmd_name}").command

    def invoke(self, ctx: click.Context) -> object:
        """Report a user error as one line with a non-zero exit status and, with --json, as a JSON object too."""
        as_json = "--json" in ctx.args
        with warnings.catch_warnings():
            warnings.simplefilter("always", Bm1genWarning)
            warnings.showwarning = lambda message, *_, **__: click.echo(f"warning: {message}", err=True)
            try:
                return super().invoke(ctx)
            except BrokenPipeError:
                raise
            except (Bm1genError, OSError, click.ClickException) as error:
                failure = _to_click_exception(error)
                if as_json:
                    click.echo(json.dumps({"error": failure.format_message()}), file=sys.stdout)
                raise failure from None


def _to_click_exception(error: Exception) -> click.ClickException:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return click.ClickException(f"{error.filename}: {error.strerror}")
    return error if isinstance(error, click.ClickException) else click.ClickException(str(error))


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="bm1gen")
def main() -> None:
    """Compile Bayesian models into FPGA hardware.

    MODEL is a built-in name (boat, voyage, weather, sticky, setup1, setup2), a model file, a BIF or
    XMLBIF network, or a directory that `generate` wrote. Try: bm1gen simulate boat --plot boat.png
    """
