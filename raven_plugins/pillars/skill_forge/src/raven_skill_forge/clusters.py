"""Finds the cases of one kind of task."""

from collections.abc import Collection

from raven_kernel import in_thread
from raven_search import Document, Index, terms
from raven_skill_forge.evidence import Case
from raven_skill_forge.store import Store

SOURCE = "cases"
CANDIDATES = 20
ALIKE = 0.5


class Clusters:
    def __init__(self, store: Store, index: Index) -> None:
        self._store, self._index = store, index

    async def around(self, case: Case) -> list[Case]:
        """The case, and after it those that succeeded at the same task by the same means."""
        index = self._index
        if SOURCE not in await index.stamps():
            cases = await in_thread(self._store.cases)
            await index.replace(SOURCE, (_document(e) for e in cases if not e.used), "whole")
        else:
            cases = [case]
            await index.add([_document(case)])
        # A session may have been deleted meanwhile.
        kept = set(await in_thread(self._store.case_keys))
        await self.drop([each.key for each in cases if each.key not in kept])

        # A strict search alone would not do: the words of a task that recurs are not rare.
        close = {hit.key for hit in await index.search(case.request, CANDIDATES, strict=True)}
        keys = [hit.key for hit in await index.search(case.request, CANDIDATES)]
        others = await in_thread(lambda: [self._store.case(k) for k in keys if k != case.key])
        passed = (each for each in others if each and each.outcome == "pass")
        return [case, *(each for each in passed if _are_alike(case, each, each.key in close))]

    async def drop(self, keys: list[str]) -> None:
        if keys:
            await self._index.remove(keys)


def _document(case: Case) -> Document:
    return Document(case.key, case.request, source=SOURCE)


def _are_alike(one: Case, other: Case, is_close: bool) -> bool:
    asked = _overlap(terms(one.request), terms(other.request))
    done = _overlap(terms(" ".join(one.steps)), terms(" ".join(other.steps)))
    same_means = _overlap(one.tools, other.tools) >= ALIKE
    return same_means and (asked >= ALIKE or (done >= ALIKE and (is_close or asked >= ALIKE / 2)))


def _overlap(one: Collection[str], other: Collection[str]) -> float:
    first, second = set(one), set(other)
    return 2 * len(first & second) / (len(first) + len(second) or 1)
