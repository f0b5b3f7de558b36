"""Writing a file so that readers see the old content or the new, never a part."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once the block ends without an error."""
    if Path(path).exists() and not Path(path).is_file():
        # A pipe or a device has no content to protect and must not be replaced; a folder fails here.
        with Path(path).open("wb") as file:
            yield file
        return
    target = Path(path).resolve()  # write through a link, not over it
    if target.exists() and not os.access(target, os.W_OK):  # renaming would get round its protection
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    draft = target.with_name(f".keyaki-{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None  # name the user's file
    finally:
        if draft.exists():
            draft.unlink()
