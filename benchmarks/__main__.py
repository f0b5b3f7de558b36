"""Run the benchmarks: python3 run benchmarks [SUITE ...] [--cases REGEX] [--threads N]"""

import argparse
import importlib
import os
import pkgutil
import platform
import re
from pathlib import Path

# Pinned to an old processor, BLAS would run slowly for everyone. It reads these when NumPy is imported.
for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
    os.environ.pop(name, None)

from benchmarks import suites  # noqa: E402
from benchmarks.harness import Options  # noqa: E402


def main():
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(known)}; all by default")
    parser.add_argument("--cases", type=re.compile, default="", help="only the cases whose names match")
    parser.add_argument("--only", type=re.compile, default="", help="only the libraries whose names match")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data", help="real tables")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(known):
        parser.error(f"no suite {unknown.pop()!r}")
    print(f"Python {platform.python_version()} on {platform.machine()}, {arguments.threads} threads")
    options = Options(arguments.cases, arguments.only, arguments.threads, arguments.data)
    for suite in arguments.suites or known:
        importlib.import_module(f"benchmarks.suites.{suite}").run(options)


if __name__ == "__main__":  # Dask's workers import this module too
    main()
