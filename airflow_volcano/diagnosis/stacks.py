"""Compares the stacks that ranks print as they are stopped, to find the rank that the others wait for."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from airflow_volcano.diagnosis.wording import counted, some, verbatim
from airflow_volcano.runtime.stacks import CALLS, LINE, MAIN_THREAD

Stack = tuple[str, ...]

_MOST_GROUPS = 5
#: Other threads are left out: they differ between healthy ranks, as when only rank 0 reports metrics.
_MAIN_STACK = re.compile(
    re.escape(LINE.strip().format(who="WHO", frames="FRAMES"))
    .replace("WHO", rf"(?:rank (\d{{1,9}}), )?{MAIN_THREAD}")
    .replace("FRAMES", "(.+)")
)


def odd_stacks(logs: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    """Lines for a stall's report, from each pod's last lines by its name. Empty if no stack was printed."""
    groups: defaultdict[Stack, list[str]] = defaultdict(list)
    silent = []
    for pod in sorted(logs, key=lambda name: (len(name), name)):
        stacks = _stacks_in(logs[pod])
        for rank, stack in stacks.items():
            groups[stack].append(f"rank {rank} (pod {pod})" if rank else f"pod {pod}")
        if not stacks:
            silent.append(pod)
    if not groups:
        return ()
    missing = [f"No stack was found in the log of {some(silent)}."] if silent else []
    return (*_compare(groups), *missing)


def odd_pod(logs: Mapping[str, Sequence[str]]) -> str | None:
    """The pod with the rarest stack, if most ranks share another."""
    found = [(stack, pod) for pod, lines in logs.items() for stack in _stacks_in(lines).values()]
    counts = Counter(stack for stack, _ in found)
    if len(counts) < 2 or 2 * max(counts.values()) <= len(found):
        return None
    return min(found, key=lambda pair: counts[pair[0]])[1]


def _stacks_in(lines: Sequence[str]) -> dict[str, Stack]:
    """The latest of each rank. A process that has no rank is under the empty name."""
    found = {
        match[1] or "": tuple(match[2].strip().split(CALLS))
        for match in map(_MAIN_STACK.search, lines)
        if match
    }
    return dict(sorted(found.items(), key=lambda item: int(item[0] or 0)))


def _compare(groups: Mapping[Stack, Sequence[str]]) -> Iterator[str]:
    largest, *others = stacks = sorted(groups, key=lambda stack: -len(groups[stack]))
    total = sum(map(len, groups.values()))

    def place(stack: Stack) -> str:
        return _shortened(stack, stacks[1] if stack is largest and others else largest)

    if total == 1:
        yield f"The only stack is that of {groups[largest][0]}, which was in: {place(largest)}"
    elif not others:
        yield f"All {total:,} ranks that printed a stack were in the same place: {place(largest)}"
    elif 2 * len(groups[largest]) > total:
        odd = [rank for stack in others for rank in groups[stack]]
        yield f"The stack of {some(odd)} differs from the rest. Look there first."
        for stack in others[: _MOST_GROUPS - 1]:
            yield f"  {some(groups[stack])}: {place(stack)}"
        yield f"  the other {counted(len(groups[largest]), 'rank')}: {place(largest)}"
    else:
        yield f"The ranks were in {len(stacks):,} different places, and no place has most of them."
        for stack in stacks[:_MOST_GROUPS]:
            yield f"  {some(groups[stack])}: {place(stack)}"
    if len(stacks) > _MOST_GROUPS:
        yield f"  The task's log has {counted(len(stacks) - _MOST_GROUPS, 'more place')}."


def _shortened(stack: Stack, other: Stack) -> str:
    """The function itself, the call at which it parts from the other stack, and the two innermost calls."""
    parting = next(
        (index for index, pair in enumerate(zip(stack, other, strict=False)) if len({*pair}) > 1), 0
    )
    shown: list[str] = []
    for index, frame in enumerate(stack):
        if index in (0, parting) or index >= len(stack) - 2:
            shown.append(verbatim(frame))
        elif shown[-1] != "...":
            shown.append("...")
    return CALLS.join(shown)
