"""The command line, `python -m bridge` or `dlpack-bridge`, with a module for each command.

It may import any other package. A command imports what is slow only when it runs.
"""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence

from bridge._cli import bench, diff, doctor, export, inspect, show
from bridge.core.errors import BridgeError

# Each module has add_arguments(parser) and run(arguments), which returns the exit status.
COMMANDS = {
    "doctor": doctor,
    "bench": bench,
    "inspect": inspect,
    "show": show,
    "export": export,
    "diff": diff,
}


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
    command = COMMANDS[arguments.command]
    try:
        status: int = command.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print(f"dlpack-bridge {arguments.command}: Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:  # The reader has seen enough. Nothing may be flushed to it at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (BridgeError, ValueError, OSError, MemoryError, ModuleNotFoundError) as error:
        print(f"dlpack-bridge {arguments.command}: {str(error) or type(error).__name__}", file=sys.stderr)
        return int(getattr(command, "ERROR_STATUS", 1))
    return status
