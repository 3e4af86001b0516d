"""Runs a function over batches of records, on all local cores or on a Ray cluster."""

import logging
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager, redirect_stderr
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from tracewake.records._errors import TracewakeError
from tracewake.records._support.optional_deps import needing

LOCAL_RAY = "local"
"""The address that starts a Ray cluster on this machine, for as long as the work lasts."""
KILLED_TWICE = "the process that read this record was killed twice, perhaps for lack of memory"
_MAX_BATCH_ITEMS = 16
_MAX_BATCH_BYTES = 4 << 20

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class WorkerPool:
    submit: Callable[[Callable[[Any], Any], Any], Future[Any]]
    cores: Callable[[], int]
    death: tuple[type[BaseException], ...]
    """What a future raises if its worker died."""


def in_batches(items: Iterable[Item], size_of: Callable[[Item], int]) -> Iterator[list[Item]]:
    batch: list[Item] = []
    total = 0
    for item in items:
        batch.append(item)
        total += size_of(item)
        if len(batch) == _MAX_BATCH_ITEMS or total >= _MAX_BATCH_BYTES:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def map_batches(
    function: Callable[[list[Item]], Result],
    batches: Sequence[list[Item]],
    if_fatal: Callable[[Item], Result],
    ray_address: str | None = None,
) -> Iterator[Result]:
    """Yield results in any order, covering each item exactly once. `function` must have no side effect.

    The items of a batch whose worker died are tried again, each on its own. If one kills its worker again, as
    by exhausting the memory, `if_fatal` gives its result.
    """
    if not batches or (len(batches) == 1 and ray_address is None):
        yield from map(function, batches)
        return
    with _local_pool(len(batches)) if ray_address is None else _ray_pool(ray_address) as pool:
        waiting, running = iter(batches), dict[Future[Result], list[Item]]()
        suspects: list[Item] = []
        while True:
            # Only a few batches are in flight, so that results do not pile up in memory.
            for batch in islice(waiting, max(0, 3 * pool.cores() - len(running))):
                running[pool.submit(function, batch)] = batch
            if not running:
                break
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                batch = running.pop(future)
                if isinstance(future.exception(), pool.death):
                    suspects += batch
                else:
                    yield future.result()
        for item in suspects:
            future = pool.submit(function, [item])
            yield if_fatal(item) if isinstance(future.exception(), pool.death) else future.result()


@contextmanager
def _local_pool(most: int) -> Iterator[WorkerPool]:
    # Unlike multiprocessing, loky neither forks a process that has threads nor reruns the caller's script.
    import loky

    count = min(most, loky.cpu_count())
    executors: list[Any] = []

    def submit(function: Callable[[Any], Any], batch: Any) -> Future[Any]:
        try:
            future: Future[Any] = executors[-1].submit(function, batch)
        except (IndexError, loky.BrokenProcessPool):
            # Starting a pool needs the descriptor of sys.stderr, and under the TUI that has none.
            with redirect_stderr(sys.__stderr__):
                executors.append(
                    loky.ProcessPoolExecutor(count, initializer=_start_worker, initargs=(os.getpid(),))
                )
                future = executors[-1].submit(function, batch)
        return future

    try:
        yield WorkerPool(submit, lambda: count, (loky.BrokenProcessPool,))
    finally:
        for executor in executors:
            executor.shutdown(kill_workers=True)


def _start_worker(parent: int) -> None:
    import gc
    import signal
    import threading
    import time

    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C, and ends the workers.
    gc.set_threshold(50_000)
    if os.name == "posix":
        threading.Thread(target=exit_with_parent, daemon=True).start()


@contextmanager
def _ray_pool(address: str) -> Iterator[WorkerPool]:
    with ExitStack() as stack:
        ray = _connect_to_ray(address, stack)
        call = ray.remote(num_cpus=1, max_retries=3)(_call)
        errors = ray.exceptions
        yield WorkerPool(
            lambda function, batch: call.remote(function, batch).future(),
            lambda: max(1, int(ray.cluster_resources().get("CPU", 0))),
            (
                errors.WorkerCrashedError,
                errors.NodeDiedError,
                errors.OutOfMemoryError,
                errors.ObjectLostError,
            ),
        )


def _call(function: Callable[[Item], Result], batch: Item) -> Result:
    return function(batch)


def _connect_to_ray(address: str, stack: ExitStack) -> Any:
    """Return the `ray` module, connected. If the calling program is connected already, that stays so."""
    variables, options = {"RAY_USAGE_STATS_ENABLED": "0"}, dict[str, Any]()
    if address == LOCAL_RAY:
        # Even with usage statistics off, Ray asks the cloud providers' metadata addresses where it runs,
        # unless its home has this file. The workers get the real home back, for its credentials.
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="tracewake-ray-"))
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        if (
            "RAY_AUTH_MODE" not in os.environ
        ):  # Without a token, any local user could run code on the cluster.
            stack.enter_context(
                _environment({"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)})
            )
        variables |= {"HOME": home, "PYTHONUSERBASE": site.getuserbase()}
        variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Listen on the loopback only.
        options = {"include_dashboard": False, "runtime_env": {"env_vars": {"HOME": str(Path.home())}}}
    with _environment(variables):
        with needing("ray", "--ray"):
            import ray
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
            except Exception as error:
                raise TracewakeError(f"cannot use the Ray cluster at {address}: {error}") from error
    return ray


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
