"""Parts on the workers of a Dask cluster, which read them and keep them."""

import logging
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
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

TASKS_PER_WORKER = 4  # a round costs time for every task, so parts are grouped


@contextmanager
def connect_to_cluster(options: Reading) -> Iterator[Any]:
    """Yield a client of the named cluster, of the one in use, or of a new local one."""
    try:
        import distributed
    except ImportError:
        raise InputError("A cluster needs Dask. Install logitkit with its dask extra.") from None
    asked = (options.workers, options.scheduler) if isinstance(options, Loading) else (None, None)
    workers, address = asked
    if workers and getattr(multiprocessing.current_process(), "_inheriting", False):
        os._exit(1)  # a worker that is running the user's script again; its parent says why
    with ExitStack() as stack:
        try:
            client = None if workers or address else distributed.default_client()
        except ValueError:
            client = None
        if client is None and address is None:
            address = stack.enter_context(_start_cluster(workers, options.threads))
        try:
            client = client or stack.enter_context(
                distributed.Client(address, timeout=10, set_as_default=False)
            )
            client.wait_for_workers(1, timeout=60)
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
    """Return a cluster on this machine: of so many processes, or else within this one."""
    import distributed

    disabled = logging.root.manager.disable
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
        logging.disable(disabled)


def _ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


class Cluster(Source[Part]):
    """Each future is a list of parts. It is the result of a task, never scattered, so that the
    scheduler can compute it again when its worker is lost."""

    def __init__(self, client: Any, futures: list[Any]) -> None:
        self.client, self.futures = client, futures

    @classmethod
    def load(cls, client: Any, pieces: Sequence[Any]) -> "Cluster[cells.Part]":
        """Return a cluster of the parts that `pieces` read. A piece is a function that reads a
        part, or Dask's delayed value of such a function."""
        from dask.delayed import delayed

        count = min(len(pieces), TASKS_PER_WORKER * len(client.nthreads()))
        groups = np.array_split(np.arange(len(pieces)), count)
        tasks = [delayed(_read, pure=False)(*(pieces[k] for k in group)) for group in groups]
        return Cluster(client, client.compute(tasks))

    def _submit(self, task: Callable[..., Any], function: Callable[[Part], Any]) -> list[Any]:
        return list(self.client.map(partial(task, function), self.futures, pure=False))

    def _round(self, task: Callable[..., Any], function: Callable[[Part], Any]) -> list[Any]:
        started = time.perf_counter()
        answers = self.client.gather(self._submit(partial(_run_task, task), function))
        if refusals := [answer for answer in answers if isinstance(answer, InputError)]:
            raise refusals[0]  # the first in the data's order, whichever worker was quickest
        rows = sum(count for count, _ in answers)
        progress.passing(rows, time.perf_counter() - started)
        progress.passed(rows)
        return [result for _, result in answers]

    def each(self, function: Callable[[Part], Result]) -> Iterator[Result]:
        return (result for results in self._round(_map_parts, function) for result in results)

    def reduce(self, function: Callable[[Part], Result]) -> Result:
        merged: Result = reduce(merge, self._round(_reduce, function))
        return merged

    def map(self, function: Callable[[Part], Result]) -> "Cluster[Result]":
        return Cluster(self.client, self._submit(_map_parts, function))

    def shuffled(
        self, split: Split[Part], join: Callable[[list[Any]], Result]
    ) -> "Cluster[Result]":
        """Return the new parts, sending each new task only the pieces that it joins."""
        splits, count = self._submit(_map_parts, split), len(self.futures)
        shares = (self.client.map(partial(_select_share, k, count), splits) for k in range(count))
        return Cluster(
            self.client, [self.client.submit(_join_shares, join, *each) for each in shares]
        )


def _select_share(task: int, count: int, splits: list[dict[int, Any]]) -> list[dict[int, Any]]:
    return [{k: piece for k, piece in split.items() if k % count == task} for split in splits]


def _join_shares(
    join: Callable[[list[Any]], Result], *shares: list[dict[int, Any]]
) -> list[Result]:
    return [join(pieces) for pieces in gather_pieces(split for share in shares for split in share)]


def _read(*pieces: cells.Piece) -> list[cells.Part] | InputError:
    return _map_parts(lambda piece: piece(), list(pieces))


def _map_parts(function: Callable[[Any], Result], parts: Any) -> list[Result] | InputError:
    """Return the function's result for each part. A refusal is returned rather than raised, so that
    workers do not log it as a crash."""
    try:
        return parts if isinstance(parts, InputError) else [function(part) for part in parts]
    except InputError as refusal:
        return refusal


def _reduce(function: Callable[[Any], Any], parts: Any) -> Any:
    results = _map_parts(function, parts)
    return results if isinstance(results, InputError) else reduce(merge, results, None)


def _run_task(task: Callable[..., Any], function: Callable[[Any], Any], parts: Any) -> Any:
    result = task(function, parts)
    if isinstance(result, InputError):
        return result
    return sum(len(part.lines) for part in parts), result


def open_collection(
    data: Any, beside: dict[str, Any], options: Reading, expected: Expected, whole: bool
) -> cells.Input:
    """Return the table in a Dask frame or array, with pieces that workers will compute."""
    from dask.delayed import delayed

    if hasattr(data, "rechunk"):
        data = (data[:, None] if data.ndim == 1 else data).rechunk({1: -1})
        example = np.zeros((0, data.shape[1]), data.dtype)
    else:
        from dask.dataframe.utils import make_meta  # type: ignore[attr-defined]

        example = make_meta(data)
    chunks = np.ravel(np.array(data.to_delayed(), object))
    others = {name: _align_chunks(data, name, column) for name, column in beside.items()}
    unknown = _find_unknown_categories(data, beside)
    pieces = [
        delayed(partial(_make_piece, options, expected, whole, unknown, k), pure=False)(
            chunk, {name: column[k] for name, column in others.items()}
        )
        for k, chunk in enumerate(chunks)
    ]
    described = open_object(example, {name: [] for name in beside}, options, expected, whole)
    return replace(split_into_parts(*described), pieces=pieces)


def _find_unknown_categories(data: Any, beside: dict[str, Any]) -> set[str]:
    """Return the columns whose categories each partition finds for itself, in a chance order."""
    columns = {clean_name(name): data[name] for name in getattr(data, "columns", ())} | beside
    return {
        name
        for name, column in columns.items()
        if hasattr(column, "cat") and not (column.cat.known and len(column.dtype.categories))
    }


def _align_chunks(data: Any, name: str, column: Any) -> Any:
    if (
        hasattr(data, "rechunk")
        and not np.isnan(data.shape[0])
        and not hasattr(column, "divisions")
    ):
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
    unknown: set[str],
    k: int,
    chunk: Any,
    beside: dict[str, Any],
) -> cells.Piece:
    def read() -> cells.Part:
        check_aligned({"the data": chunk, **beside}, strictly=True)
        part, _ = open_object(chunk, beside, options, expected, whole)
        columns = {
            name: replace(own, kind="nominal")
            if name in unknown and own.kind == "category"
            else own
            for name, own in part.columns.items()
        }
        return replace(part, columns=columns, place=f"row {{}} of partition {k}")

    return read
