"""The command line: `python -m bridge` and `dlpack-bridge`."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from bridge._cli import bench, doctor, export, show
from bridge.core.errors import BridgeError

# Each module has add_arguments(parser) and run(arguments), which returns the exit status.
COMMANDS = {"doctor": doctor, "bench": bench, "show": show, "export": export}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="dlpack-bridge", description="Tensors between frameworks, uncopied."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        command.add_arguments(commands.add_parser(name, help=command.__doc__, description=command.__doc__))
    arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names in a graph may be in any script.
    try:
        status: int = COMMANDS[arguments.command].run(arguments)
    except BrokenPipeError:  # The reader has seen enough. Nothing may be flushed to it at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (BridgeError, OSError, ModuleNotFoundError) as error:
        print(f"dlpack-bridge {arguments.command}: {error}", file=sys.stderr)
        return 1
    return status
