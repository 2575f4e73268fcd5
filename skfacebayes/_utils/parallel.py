"""Threads for kernels that release the GIL."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from .validation import check_number

_SHARED_POOL: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)


def _read_cgroup_quota(directory: Path) -> float:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        try:
            text = " ".join((directory / name).read_text() for name in names)
            quota, period = text.split()
            return math.ceil(int(quota) / int(period)) if quota.isdigit() else math.inf
        except OSError, ValueError:  # another cgroup version, or no controller
            continue
    return math.inf


@cache
def read_cpu_quota(root: Path = Path("/")) -> float:
    """Return the lowest CPU quota of this process's Linux cgroups and their parents.

    `os.process_cpu_count` ignores quotas, and `joblib.cpu_count` reads only the root
    cgroup, which misses services and batch jobs.
    """
    try:
        memberships = os.fsdecode((root / "proc/self/cgroup").read_bytes())
    except OSError:
        return math.inf
    quotas = [math.inf]
    for line in memberships.splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 2 lists no controllers, and mounts them all in one tree.
        mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
        cgroup = Path(name.lstrip("/"))
        quotas += [_read_cgroup_quota(mount / p) for p in (cgroup, *cgroup.parents)]
    return min(quotas)


def count_workers(workers: int | None) -> int:
    """Validate `workers`, and replace None by the number of usable processors."""
    if workers is None:
        return int(min(os.process_cpu_count() or 1, read_cpu_quota()))
    check_number("workers", workers, 1, integer=True)
    return int(workers)


def map_ordered[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Generator[Result]:
    """Map lazily in threads, in order, a few items ahead of the consumer.

    The pool lives for one call, so a fork inherits no dead threads, and an interrupt
    waits only for the items that have started.
    """
    if workers == 1 or (isinstance(items, Sized) and len(items) <= 1):
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def share_thread_pool(workers: int) -> Iterator[ThreadPoolExecutor | None]:
    """Use one pool for every `map_parallel` in the block, as threads start slowly."""
    if workers == 1 or _SHARED_POOL.get():
        yield _SHARED_POOL.get()
        return
    with ThreadPoolExecutor(workers - 1) as pool, _SHARED_POOL.set(pool):
        yield pool


def map_parallel[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], workers: int
) -> list[Result]:
    """Map short jobs in `workers` threads, of which the calling thread is one."""
    n_threads = min(workers, len(items))
    if n_threads <= 1:
        return list(map(function, items))
    results: list[Any] = [None] * len(items)
    queue = deque(enumerate(items))

    def drain_queue() -> None:
        try:
            while True:
                try:
                    index, item = queue.popleft()
                except IndexError:
                    return
                results[index] = function(item)
        finally:  # an error or an interrupt stops the other threads too
            queue.clear()

    with share_thread_pool(workers) as pool:
        assert pool
        futures = [pool.submit(drain_queue) for _ in range(n_threads - 1)]
        drain_queue()
        for future in futures:
            future.result()
    return results


def split_batches(items: np.ndarray, max_size: int) -> list[np.ndarray]:
    """Split `items` into equal batches: one, or an even number for two threads."""
    if len(items) <= max_size:
        return [items]
    size = math.ceil(len(items) / (2 * math.ceil(len(items) / max_size / 2)))
    return [items[start : start + size] for start in range(0, len(items), size)]


def map_batches(
    function: Callable[[np.ndarray], np.ndarray],
    items: np.ndarray,
    max_size: int,
    workers: int = 1,
) -> np.ndarray:
    """Call `function` on batches of `items`, and concatenate the results."""
    if len(items) <= max_size:
        return function(items)
    batches = split_batches(items, max_size)
    return np.concatenate(map_parallel(function, batches, workers))
