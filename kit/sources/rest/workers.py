"""Work on daemon threads, which need no event loop and never hold up an interrupt or an exit."""

import queue
import threading
import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

Task = TypeVar("Task")
Item = TypeVar("Item")
BACKLOG = 8
GRACE = 2.0  # after a failure, what is already under way has this long to arrive


class StoppedError(Exception):
    """The read that this request belongs to has failed or was interrupted."""


def in_background(work: Callable[..., Item], *arguments: Any) -> "Future[Item]":
    future: Future[Item] = Future()

    def run() -> None:
        try:
            future.set_result(work(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def concurrently(
    tasks: Iterable[Task], produce: Callable[[Task], Iterable[Item]], workers: int, stop: threading.Event
) -> Generator[Item, None, None]:
    """What each task produces: in order within a task, and as it comes between them."""
    waiting, lock, abandoned = iter(tasks), threading.Lock(), threading.Event()
    results: queue.Queue[Any] = queue.Queue(BACKLOG)
    failures: list[tuple[float, BaseException]] = []
    nothing: Any = object()

    def hand_over(item: Any) -> None:
        while not abandoned.is_set():
            with suppress(queue.Full):
                return results.put(item, timeout=0.1)
        return None

    def work() -> None:
        try:
            while not stop.is_set():
                with lock:
                    task = next(waiting, nothing)
                if task is nothing:
                    break
                for item in produce(task):
                    hand_over(item)
                    if abandoned.is_set():
                        return
        except StoppedError:
            pass
        except BaseException as error:
            failures.append((time.monotonic() + GRACE, error))
            stop.set()
        finally:
            hand_over(nothing)

    try:
        for _ in range(workers):
            in_background(work)
        while workers and not (failures and time.monotonic() > failures[0][0]):
            with suppress(queue.Empty):
                if (item := results.get(timeout=0.1)) is nothing:
                    workers -= 1
                else:
                    yield item
        if failures:
            raise failures[0][1]
    except BaseException:
        stop.set()
        raise
    finally:
        abandoned.set()
