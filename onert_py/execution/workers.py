"""The threads behind the parallel executor and `run_async`.

concurrent.futures would wait at exit for a run that never ends, and refuses work once the main thread has returned.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from onert_py.backend import deadline
from onert_py.errors import OnertError
from onert_py.locks import new_lock

_idle: list[SimpleQueue[Task]] = []  # the mailbox of each sleeping thread
_running: set[Task] = set()


class Task:
    """Runs a function, which must not raise, on a thread that is idle or else on a new one."""

    def __init__(self, function: Callable[[], None]) -> None:
        self._function: Callable[[], None] | None = function
        self.deadline, self._done = deadline.Deadline(), threading.Event()
        try:
            mailbox = _idle.pop()
        except IndexError:
            mailbox = SimpleQueue()
            try:
                threading.Thread(target=_serve, args=[mailbox], name="onert-py", daemon=True).start()
            except RuntimeError as error:
                raise OnertError(f"cannot start a thread: {error}") from error
        _running.add(self)
        mailbox.put(self)

    def run(self, mailbox: SimpleQueue[Task]) -> None:
        assert self._function
        with self.deadline.in_force():
            self._function()
        self._function = None
        _running.discard(self)
        _idle.append(mailbox)
        self._done.set()

    def wait(self) -> None:
        self._done.wait()


def _serve(mailbox: SimpleQueue[Task]) -> None:
    while True:
        mailbox.get().run(mailbox)


@atexit.register
def _stop_all() -> None:
    """No thread may be in a kernel while the interpreter frees its code."""
    tasks = list(_running)
    for task in tasks:
        task.deadline.cancel()
    for task in tasks:
        task.wait()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)
    os.register_at_fork(after_in_child=_running.clear)


def run_in_lanes(lanes: Sequence[Sequence[int]], needs: Sequence[set[int]], do: Callable[[int], None]) -> None:
    """Each lane is a thread, the first the caller's. It does its steps in turn, each after those that it needs.

    The first error stops the loops in other lanes, and is raised once no step is running.
    """
    done, errors, stop = [threading.Event() for _ in needs], list[BaseException](), deadline.Deadline()

    def fail(error: BaseException) -> None:
        errors.append(error)
        stop.cancel()
        for event in done:
            event.set()

    def work(lane: Sequence[int]) -> None:
        try:
            for step in lane:
                for needed in needs[step]:
                    done[needed].wait()
                if errors:
                    return
                do(step)
                done[step].set()
        except BaseException as error:
            fail(error)

    tasks = []
    try:
        with stop.in_force():
            for lane in lanes[1:]:
                tasks.append(Task(functools.partial(work, lane)))
            work(lanes[0])
        for task in tasks:
            task.wait()
    except BaseException as error:  # Ctrl-C
        fail(error)
        for task in tasks:
            task.wait()
    if errors:
        raise errors[0]


class Requests:
    """Starts calls in the order in which they come, with up to `width` in flight."""

    def __init__(self, width: int) -> None:
        self._width, self._lock = width, new_lock()
        self._start_anew()

    def _start_anew(self) -> None:
        self._process = os.getpid()  # a forked child has none of the threads
        self._waiting: deque[tuple[Future, Callable[[], Any]]] = deque()
        self._tasks: dict[object, Task] = {}
        self._threads: set[int] = set()

    def submit(self, call: Callable[[], Any]) -> Future:
        future: Future = Future()
        with self._lock:
            if self._process != os.getpid():
                self._start_anew()
            if len(self._tasks) < self._width:
                name = object()
                self._tasks[name] = Task(functools.partial(self._drain, name))
            self._waiting.append((future, call))
        return future

    def _drain(self, name: object) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    del self._tasks[name]
                    self._threads.discard(threading.get_ident())
                    return
                self._threads.add(threading.get_ident())
                future, call = self._waiting.popleft()
            if future.set_running_or_notify_cancel():
                with contextlib.suppress(BaseException):  # futures let a callback's SystemExit through
                    try:
                        deadline.check()
                        result = call()
                    except BaseException as error:
                        future.set_exception(error)
                    else:
                        future.set_result(result)

    def finish(self) -> None:
        """Waits for all calls, unless one's own callback asks. Ctrl-C cancels them."""
        with self._lock:
            may_wait = self._process == os.getpid() and threading.get_ident() not in self._threads
            tasks = list(self._tasks.values()) if may_wait else []
        try:
            for task in tasks:
                task.wait()
        finally:
            for task in tasks:
                task.deadline.cancel()
