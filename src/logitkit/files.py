"""Output files: written whole or not at all, and never over an input."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from logitkit.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Give a scratch file that takes the place of `path` only if the work inside succeeds."""
    if Path(path).exists() and not Path(path).is_file() and not Path(path).is_dir():
        yield Path(path)  # a device or a pipe, such as /dev/null, must not be replaced
        return
    target = Path(path).resolve()
    scratch = target.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        scratch.touch()
        if target.is_file():
            scratch.chmod(target.stat().st_mode)
        yield scratch
        scratch.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        if scratch.exists():
            scratch.unlink()


def write(path: PathLike, content: str | bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def check_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[object]) -> None:
    """Refuse, before any work, an output that cannot be written or would replace other data."""
    taken = [Path(path) for path in inputs if isinstance(path, str | os.PathLike)]
    for path in (Path(output) for output in outputs if output is not None):
        if path.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder. Name a file.")
        if not path.resolve().parent.is_dir():
            raise InputError(f"Cannot write {path}: there is no folder {path.parent}.")
        for other in taken:
            same = path.exists() and other.exists() and path.samefile(other)
            if same or path.resolve().is_relative_to(other.resolve()):
                raise InputError(
                    f"Cannot write {path}: this command already uses {other}. Choose another name."
                )
        taken.append(path)
