"""A set of jobs that changes a little at each poll, with views that follow those changes."""

from bisect import bisect_left, insort
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from typing import Any, Generic, Protocol, TypeVar

from schedwatch.model.observation import Job
from schedwatch.model.records import Amount

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
ViewT = TypeVar("ViewT", bound="_View")


class _View(Protocol):
    def __init__(self, of: Any, /) -> None: ...

    def add(self, jobs: Iterable[Job]) -> None: ...

    def remove(self, jobs: Iterable[Job]) -> None: ...


class JobSet(Collection[Job]):
    """A view costs one pass when it is first asked for, and then only what changes.

    It is known by its function, which must therefore be the same object each time, and must read only the job.
    The jobs are in no particular order.
    """

    def __init__(self) -> None:
        self.by_id: dict[str, Job] = {}
        self._views: dict[tuple[type, object], Any] = {}

    def __iter__(self) -> Iterator[Job]:
        return iter(self.by_id.values())

    def __len__(self) -> int:
        return len(self.by_id)

    def __contains__(self, job: object) -> bool:
        return isinstance(job, Job) and self.by_id.get(job.id) is job

    def update(self, gone: Iterable[str], come: list[Job]) -> None:
        """The id of a job that has changed is among those that are gone, too."""
        left = [self.by_id.pop(key) for key in gone if key in self.by_id]
        self.by_id.update({job.id: job for job in come})
        for view in self._views.values() if left or come else ():
            view.remove(left)
            view.add(come)

    def where(self, test: Callable[[Job], object]) -> Mapping[str, Job]:
        """By id."""
        return self._view(_Where, test)

    def grouped(self, keys_of: Callable[[Job], Iterable[K]]) -> Mapping[K, Mapping[str, Job]]:
        """By each of its keys, and then by id."""
        return self._view(_Grouped, keys_of)

    def summed(self, amounts_of: Callable[[Job], Iterable[tuple[K, Amount]]]) -> Mapping[K, Amount]:
        """A sum of nothing is left out. Fractions may leave a trace of rounding."""
        return self._view(_Summed, amounts_of)

    def ordered(self, entries_of: Callable[[Job], Iterable[tuple[K, T]]]) -> Mapping[K, list[T]]:
        """By key, its entries in order. No two jobs may have equal ones."""
        return self._view(_Ordered, entries_of)

    def worked_out(self, value_of: Callable[[Job], T]) -> Mapping[str, T]:
        """By id, with `[]`. A value is worked out only when it is asked for, and is kept until its job changes."""
        view: _WorkedOut[T] = self._view(_WorkedOut, value_of)
        view.jobs = self.by_id
        return view

    def _view(self, kind: type[ViewT], function: object) -> ViewT:
        view: ViewT | None = self._views.get((kind, function))
        if view is None:
            view = kind(function)
            view.add(self.by_id.values())
            self._views[kind, function] = view
        return view


class _Where(dict[str, Job]):
    def __init__(self, test: Callable[[Job], object]) -> None:
        self._test = test

    def add(self, jobs: Iterable[Job]) -> None:
        for job in filter(self._test, jobs):
            self[job.id] = job

    def remove(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self.pop(job.id, None)


class _Grouped(dict[Any, dict[str, Job]]):
    def __init__(self, keys_of: Callable[[Job], Iterable[Any]]) -> None:
        self._keys_of = keys_of

    def add(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            for key in self._keys_of(job):
                (self.get(key) or self.setdefault(key, {}))[job.id] = job

    def remove(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            for key in set(self._keys_of(job)):
                del self[key][job.id]
                if not self[key]:
                    del self[key]


class _Summed(dict[Any, Amount]):
    def __init__(self, amounts_of: Callable[[Job], Iterable[tuple[Any, Amount]]]) -> None:
        self._amounts_of = amounts_of

    def add(self, jobs: Iterable[Job], sign: int = 1) -> None:
        for job in jobs:
            for key, amount in self._amounts_of(job):
                if abs(total := self.get(key, 0) + sign * amount) > 1e-9:
                    self[key] = total
                else:
                    self.pop(key, None)

    def remove(self, jobs: Iterable[Job]) -> None:
        self.add(jobs, -1)


class _Ordered(dict[Any, list[Any]]):
    def __init__(self, entries_of: Callable[[Job], Iterable[tuple[Any, Any]]]) -> None:
        self._entries_of = entries_of

    def add(self, jobs: Iterable[Job]) -> None:
        new: dict[Any, list[Any]] = {}
        for job in jobs:
            for key, entry in self._entries_of(job):
                (new.get(key) or new.setdefault(key, [])).append(entry)
        for key, entries in new.items():
            if len(entries) < len(known := self.setdefault(key, [])) / 8:
                for entry in entries:
                    insort(known, entry)
            else:
                known += entries
                known.sort()

    def remove(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            for key, entry in self._entries_of(job):
                del self[key][bisect_left(self[key], entry)]
                if not self[key]:
                    del self[key]


class _WorkedOut(dict[str, T], Generic[T]):
    jobs: Mapping[str, Job]

    def __init__(self, value_of: Callable[[Job], T]) -> None:
        self._value_of = value_of

    def __missing__(self, key: str) -> T:
        value = self[key] = self._value_of(self.jobs[key])
        return value

    def add(self, jobs: Iterable[Job]) -> None:
        pass

    def remove(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self.pop(job.id, None)
