"""`keyaki warmup`."""

from keyaki.cli.terminal import say
from keyaki.precompile import warm_up


def warmup() -> None:
    """Compile everything now, so that no later fit or prediction has to wait."""
    say(f"Ready. The compiled code is in {warm_up()}")
