"""Open whatever the user gave, and choose where its parts will be held."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from logitkit.blocks.source import Source
from logitkit.errors import InputError
from logitkit.options import Options, Reading
from logitkit.options.values import parse_size
from logitkit.sources.memory import Memory, Threads, cores, threads
from logitkit.sources.stream import Stream
from logitkit.tables.arrays import in_parts, is_from, open_object, own_names
from logitkit.tables.cells import Input, Part
from logitkit.tables.layout import Expected, untidy
from logitkit.tables.paths import list_files, open_files
from logitkit.tables.request import File

PART_SIZE = 2**23  # bytes of a file in one part
SMALL = 2**26  # bytes that any machine can spare


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


@contextmanager
def opened(
    data: Any, beside: dict[str, Any], options: Reading, expected: Expected, whole: bool
) -> Iterator[tuple[Input, Source[Part]]]:
    """`beside` has columns given apart from the data. With `whole`, an array stays one matrix."""
    collection = is_from("dask", data)
    remote = isinstance(options, Options) and bool(options.workers or options.scheduler)
    with ExitStack() as stack:
        runner = stack.enter_context(threads(options.threads))
        if is_path(data):
            if beside:
                raise InputError(
                    f"With a file, {next(iter(beside))} must be one of its columns. Name that "
                    "column, or read the file into a data frame first."
                )
            table = _open_path(data, options, expected, remote, stack)
        elif remote and not collection:
            raise InputError(
                "Workers read their own data: give a path, or a Dask frame or array. For data "
                "in memory, leave out workers and scheduler."
            )
        elif not collection:
            table = in_parts(*open_object(data, beside, options, expected, whole))
            table.written = untidy(own_names(data))
        if remote or collection:
            from logitkit.sources import cluster

            if collection:
                table = cluster.open_collection(data, beside, options, expected, whole)
            client = stack.enter_context(cluster.connected(options))
            yield table, cluster.Cluster.load(client, list(table.pieces))
        else:
            yield table, _held(table, options, runner)


def _held(table: Input, options: Reading, runner: Threads) -> Source[Part]:
    """A file is read in the first pass, so that its names can be checked before that."""
    if isinstance(table.pieces, list):
        return Memory(table.pieces, runner).map(lambda piece: piece())
    budget = parse_size(options.memory) if options.memory else _budget(table.size)
    return Stream(lambda: table.pieces, runner, fits=table.size <= budget)


def _budget(size: int) -> int:
    if size < SMALL:
        return SMALL
    import psutil

    free = int(psutil.virtual_memory().available)
    container = Path("/sys/fs/cgroup/memory.max")
    limit = container.read_text().strip() if container.exists() else ""
    return min(free, int(limit) if limit.isdigit() else free) // 2


def _open_path(
    data: Any, options: Reading, expected: Expected, remote: bool, stack: ExitStack
) -> Input:
    name, path = os.fspath(data), Path(data).expanduser()
    if name == "-" or (path.exists() and not path.is_file() and not path.is_dir()):
        if remote:
            raise InputError("Workers cannot read a pipe. Save the data to a file, and name that.")
        pipe = sys.stdin.buffer if name == "-" else stack.enter_context(path.open("rb"))
        copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="logitkit-"))  # noqa: SIM115
        shutil.copyfileobj(pipe, copy)
        copy.flush()
        name, path = "standard input" if name == "-" else name, Path(copy.name)
    in_flight = 12 * ((options.threads or cores()) + 2)  # copies of a part's bytes at one time
    size = min(PART_SIZE, parse_size(options.memory) // in_flight) if options.memory else PART_SIZE
    return open_files(
        list_files(File(path.absolute(), name, False, options, expected, size)), remote
    )
