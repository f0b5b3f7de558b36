"""Checks on an output path, made before any work is done."""

from pathlib import Path


def check_output(output: Path, *inputs: Path) -> None:
    if output.is_dir():
        raise ValueError(f"{output} is a folder. Give --output the name of a file.")
    if not output.parent.is_dir():
        raise ValueError(f"The folder {output.parent} does not exist. Create it, or choose another --output.")
    if output.is_file() and any(path.exists() and output.samefile(path) for path in inputs):
        raise ValueError(f"{output} is also an input, and would be overwritten. Choose another --output.")
