"""The `weightport` command."""

import gc
import io
import signal
import sys
import warnings
from importlib import import_module

import click

from weightport.cli.runner import report_lost_output, report_usage_error

COMMANDS = (
    "inspect",
    "convert",
    "diff",
    "map",
    "verify",
    "repair",
    "check-data",
    "finetune",
    "evaluate",
    "predict",
    "formats",
    "explain",
    "demo",
)


class _Commands(click.Group):
    """Imports a command's module only when that command is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return import_module(f"weightport.cli.commands.{cmd_name.replace('-', '_')}").command


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="weightport")
def cli() -> None:
    """Move vision weights between frameworks, and find out when something went wrong.

    \b
    Examples:
      weightport convert resnet50.pth --to detectron2-pkl -o r50.pkl
      weightport verify r50.pkl --calib photos --against resnet50.pth
      weightport finetune r50.pkl --data my-dataset

    New here? Try `weightport demo`. The exit status is 0 without errors, 1 if errors were found, and 2 if the
    command could not run.
    """


def main() -> None:
    # Imports and headers make many objects and no garbage; collecting as often as usual costs a tenth.
    gc.set_threshold(50_000)
    # Pillow warns from 89 megapixels, but our limit is `images.MAX_PIXELS`, with an error of its own.
    warnings.filterwarnings("ignore", category=RuntimeWarning, module=r"PIL\.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names from files, on a terminal that lacks them
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as for Ctrl-C, temporary files are removed
    try:
        sys.exit(_exit_status())
    except OSError as error:  # the runner has dealt with every other
        report_lost_output(error)
        sys.exit(2)
    finally:
        gc.freeze()  # spares the interpreter a last search for garbage as it exits


def _exit_status() -> int | None:
    try:
        return cli.main(prog_name="weightport", standalone_mode=False)
    except click.ClickException as error:
        report_usage_error(error, as_json="--json" in sys.argv)
        return 2
    except click.Abort:
        return 130
