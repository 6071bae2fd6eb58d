"""The weights that the model examples use."""

import argparse

import torch
from safetensors.torch import load_file

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def weights_from_command_line(description: str | None) -> dict[str, torch.Tensor]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "file", nargs="?", help=f"a safetensors file; by default {MODEL} is downloaded (90 MB)"
    )
    path = parser.parse_args().file
    if path is None:
        from huggingface_hub import hf_hub_download

        path = hf_hub_download(MODEL, "model.safetensors")
    try:
        return load_file(path)
    except Exception as error:
        parser.error(f"cannot read {path!r} as safetensors: {error}")


def cast(weights: dict[str, torch.Tensor], dtype: torch.dtype) -> dict[str, torch.Tensor]:
    return {name: w.to(dtype) if w.is_floating_point() else w for name, w in weights.items()}
