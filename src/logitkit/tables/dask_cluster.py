"""Parts on the workers of a Dask cluster, which read them and keep them.

A task handles a group of consecutive parts, and a pass over the data is one task for each group.
A task returns an `InputError` rather than raise it, so that its worker does not log bad input as a
crash. Later tasks pass the error on, and the client raises it when it gathers the results.
"""

import logging
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from logitkit import progress
from logitkit.engine.blocks.memory import count_cores
from logitkit.engine.blocks.source import Part, Result, Source, Split, gather_pieces, merge
from logitkit.errors import InputError
from logitkit.options import Loading, Reading
from logitkit.options.values import clean_name
from logitkit.tables.io import cells
from logitkit.tables.io.arrays import check_aligned, open_object, split_into_parts
from logitkit.tables.io.layout import Expected

# Every task adds scheduling time to a pass, so the parts are grouped into this many for a worker.
TASKS_PER_WORKER = 4
# How long to wait for the scheduler to answer.
_CONNECT_SECONDS = 10
# How long to wait for the first worker to join the scheduler.
_FIRST_WORKER_SECONDS = 60


@contextmanager
def connect_to_cluster(options: Reading) -> Iterator[Any]:
    """Yield a client of the named cluster, of the one in use, or of a new local one."""
    try:
        import distributed
    except ImportError:
        raise InputError("A cluster needs Dask. Install logitkit with its dask extra.") from None
    workers, address = None, None
    if isinstance(options, Loading):
        workers, address = options.workers, options.scheduler
    # multiprocessing sets this flag while a new process imports its parent's script. A script that
    # gets here then has no __main__ guard. The worker leaves quietly, and its parent says why.
    if workers and getattr(multiprocessing.current_process(), "_inheriting", False):
        os._exit(1)
    with ExitStack() as stack:
        client = None
        if not (workers or address):
            with suppress(ValueError):  # raised if no client is in use
                client = distributed.default_client()
        if client is None and address is None:
            address = stack.enter_context(_start_cluster(workers, options.threads))
        try:
            client = client or stack.enter_context(
                distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
            )
            client.wait_for_workers(1, timeout=_FIRST_WORKER_SECONDS)
            if workers:  # Ctrl-C reaches them too, but it is for us to stop them
                client.run(_ignore_interrupts)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot use the Dask scheduler at {address}: {error}. Check the address, and "
                "that it has workers."
            ) from error
        try:
            yield client
        except distributed.KilledWorker as error:
            raise InputError(
                "Workers died again and again on the same rows, as they do when memory runs out. "
                "Add workers, or leave out the cluster to stream the data from disk."
            ) from error


def _start_cluster(workers: int | None, threads: int | None) -> Any:
    """Return a cluster on this machine, with a process for each of the `workers`.

    If `workers` is None, the cluster has one worker, which runs on threads of this process.
    """
    import distributed

    previous_level = logging.root.manager.disable
    logging.disable(logging.ERROR)  # or a failure to start is logged at great length
    try:
        return distributed.LocalCluster(
            n_workers=workers or 1,
            threads_per_worker=threads or (1 if workers else count_cores()),
            processes=bool(workers),
            protocol="tcp://",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        )
    except RuntimeError:
        raise InputError(
            "The workers could not start. Each one imports the script that starts it, so put the "
            "fit under `if __name__ == '__main__':`, or leave out workers."
        ) from None
    finally:
        logging.disable(previous_level)


def _ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


class Cluster(Source[Part]):
    """A source whose parts stay on the workers. Each of its `futures` is a list of parts.

    A future is always the result of a task, and never scattered data, so that the scheduler can
    compute it again when its worker is lost.
    """

    def __init__(self, client: Any, futures: list[Any]) -> None:
        self.client = client
        self.futures = futures

    @classmethod
    def load(cls, client: Any, pieces: Sequence[Any]) -> "Cluster[cells.Part]":
        """Return a cluster of the parts that `pieces` read. A piece is a function that reads a
        part, or Dask's delayed value of such a function."""
        from dask.delayed import delayed

        task_count = min(len(pieces), TASKS_PER_WORKER * len(client.nthreads()))
        groups = np.array_split(np.arange(len(pieces)), task_count)
        tasks = [delayed(_read, pure=False)(*(pieces[k] for k in group)) for group in groups]
        return Cluster(client, client.compute(tasks))

    def _submit(self, task: Callable[..., Any], function: Callable[[Part], Any]) -> list[Any]:
        """Start `task(function, parts)` on each group of parts, and return the futures."""
        return list(self.client.map(partial(task, function), self.futures, pure=False))

    def _run_pass(self, task: Callable[..., Any], function: Callable[[Part], Any]) -> list[Any]:
        """Return `task(function, parts)` for each group of parts, and report the progress."""
        started = time.perf_counter()
        answers = self.client.gather(self._submit(partial(_run_and_count_rows, task), function))
        for answer in answers:
            if isinstance(answer, InputError):
                raise answer  # the first in the data's order, whichever worker was quickest
        rows = sum(count for count, _ in answers)
        progress.passing(rows, time.perf_counter() - started)
        progress.passed(rows)
        return [result for _, result in answers]

    def each(self, function: Callable[[Part], Result]) -> Iterator[Result]:
        return (result for results in self._run_pass(_map_parts, function) for result in results)

    def reduce(self, function: Callable[[Part], Result]) -> Result:
        merged: Result = reduce(merge, self._run_pass(_reduce_parts, function))
        return merged

    def map(self, function: Callable[[Part], Result]) -> "Cluster[Result]":
        return Cluster(self.client, self._submit(_map_parts, function))

    def shuffled(
        self, split: Split[Part], join: Callable[[list[Any]], Result]
    ) -> "Cluster[Result]":
        """Return the new parts, sending each new task only the pieces that it joins."""
        splits = self._submit(_map_parts, split)
        task_count = len(self.futures)
        joined = []
        for task in range(task_count):
            shares = self.client.map(partial(_select_share, task, task_count), splits)
            joined.append(self.client.submit(_join_shares, join, *shares))
        return Cluster(self.client, joined)


def _select_share(task: int, count: int, splits: list[dict[int, Any]]) -> list[dict[int, Any]]:
    """Return the pieces that go to one of `count` tasks. New part k belongs to task k mod count."""
    return [{k: piece for k, piece in split.items() if k % count == task} for split in splits]


def _join_shares(
    join: Callable[[list[Any]], Result], *shares: list[dict[int, Any]]
) -> list[Result]:
    """Return one task's new parts, given the share that each of the old tasks sent to it."""
    return [join(pieces) for pieces in gather_pieces(split for share in shares for split in share)]


def _read(*pieces: cells.Piece) -> list[cells.Part] | InputError:
    return _map_parts(lambda piece: piece(), list(pieces))


def _map_parts(function: Callable[[Any], Result], parts: Any) -> list[Result] | InputError:
    """Return the function's result for each part, or the refusal of this or an earlier task."""
    if isinstance(parts, InputError):
        return parts
    try:
        return [function(part) for part in parts]
    except InputError as refusal:
        return refusal


def _reduce_parts(function: Callable[[Any], Any], parts: Any) -> Any:
    """Return the function's results merged in the parts' order, or a refusal."""
    results = _map_parts(function, parts)
    return results if isinstance(results, InputError) else reduce(merge, results, None)


def _run_and_count_rows(
    task: Callable[..., Any], function: Callable[[Any], Any], parts: Any
) -> Any:
    """Return the number of rows in the parts and the task's result, or else its refusal."""
    result = task(function, parts)
    if isinstance(result, InputError):
        return result
    return sum(len(part.lines) for part in parts), result


def open_collection(
    data: Any, beside: dict[str, Any], options: Reading, expected: Expected, whole: bool
) -> cells.Input:
    """Return the table in a Dask frame or array, with a piece for each of its partitions.

    Nothing is computed here: the columns' names are taken from an example with no rows.
    """
    from dask.delayed import delayed

    if _is_dask_array(data):
        data = data[:, None] if data.ndim == 1 else data
        data = data.rechunk({1: -1})  # so that every chunk has all the columns
        example = np.zeros((0, data.shape[1]), data.dtype)
    else:
        from dask.dataframe.utils import make_meta  # type: ignore[attr-defined]

        example = make_meta(data)
    chunks = np.ravel(np.array(data.to_delayed(), object))
    chunks_beside = {name: _align_chunks(data, name, column) for name, column in beside.items()}
    unordered = _find_unknown_categories(data, beside)
    pieces = [
        delayed(partial(_make_piece, options, expected, whole, unordered, partition), pure=False)(
            chunk, {name: column[partition] for name, column in chunks_beside.items()}
        )
        for partition, chunk in enumerate(chunks)
    ]
    empty_beside: dict[str, Any] = {name: [] for name in beside}
    empty_part, features = open_object(example, empty_beside, options, expected, whole)
    return replace(split_into_parts(empty_part, features), pieces=pieces)


def _is_dask_array(collection: Any) -> bool:
    return hasattr(collection, "rechunk")


def _find_unknown_categories(data: Any, beside: dict[str, Any]) -> set[str]:
    """Return the columns whose categories each partition finds for itself, in a chance order."""
    columns = {clean_name(name): data[name] for name in getattr(data, "columns", ())} | beside
    return {
        name
        for name, column in columns.items()
        if hasattr(column, "cat") and not (column.cat.known and len(column.dtype.categories))
    }


def _align_chunks(data: Any, name: str, column: Any) -> Any:
    """Return a column that was given apart, as a delayed chunk for each partition of the data.

    It can be cut to fit only if the data is an array whose chunks have known lengths. Otherwise it
    must come in the same partitions.
    """
    is_dask_series = hasattr(column, "divisions")
    if _is_dask_array(data) and not np.isnan(data.shape[0]) and not is_dask_series:
        import dask.array

        column = dask.array.asarray(column).reshape(-1)
        column = column.rechunk((data.chunks[0],)) if len(column) == len(data) else None
    if getattr(column, "npartitions", None) != data.npartitions:
        raise InputError(
            f"{name!r} must have one value for each row, in the same partitions as the data."
        )
    return np.ravel(np.array(column.to_delayed(), object))


def _make_piece(
    options: Reading,
    expected: Expected,
    whole: bool,
    unordered: set[str],
    partition: int,
    chunk: Any,
    beside: dict[str, Any],
) -> cells.Piece:
    """Return a function that converts a computed partition to a part.

    The categories of the `unordered` columns are marked as having no order that anyone chose.
    """

    def read() -> cells.Part:
        check_aligned({"the data": chunk, **beside}, strictly=True)
        part, _ = open_object(chunk, beside, options, expected, whole)
        columns = dict(part.columns)
        for name, column in part.columns.items():
            if name in unordered and column.kind == "category":
                columns[name] = replace(column, kind="nominal")
        return replace(part, columns=columns, place=f"row {{}} of partition {partition}")

    return read
