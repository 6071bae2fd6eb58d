"""Imports the packages that only one format needs."""

from importlib import import_module
from typing import Any


def imported(package: str, extra: str, files: str) -> Any:
    try:
        return import_module(package)
    except ImportError as error:
        raise ModuleNotFoundError(
            f"Reading {files} needs the package {package}. Install it with: "
            f"pip install 'dlpack-bridge[{extra}]', or with: pip install {package}",
            name=package,
        ) from error
