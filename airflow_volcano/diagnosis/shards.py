"""The report of a job whose shards did not all succeed."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from airflow_volcano.diagnosis.blame import ending_of, fatal_exit
from airflow_volcano.diagnosis.evidence import Snapshot
from airflow_volcano.diagnosis.findings import read_last_lines
from airflow_volcano.diagnosis.wording import counted, some, verbatim
from airflow_volcano.kinds.roster import Member, ShardError
from airflow_volcano.kinds.shards import Indexes

MOST_GROUPS, MOST_RANGES = 10, 12
_UNSEEN = ShardError(0, "failed, and their pods went before they were seen")
#: What tells two messages of one error apart: numbers, ids, quoted values and paths.
_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|\S*[\d/]\S*""")


def error_of(member: Member, mask: Callable[[str], str] = str) -> ShardError:
    """From the end of its log that the pod's status holds. So thousands of shards cost no request."""
    fatal = fatal_exit(member)
    lines = [line for line in mask(fatal[1].message).splitlines() if line.strip()] if fatal else []
    ending = ending_of(member)
    words = "" if ending.code else read_last_lines(lines).headline or "".join(lines[-1:])
    story = ending.story if fatal else ending.story.partition(" (")[0]
    return ShardError(member.pod.created_at or 0, story, verbatim(words.strip()))


def groups_of(snapshot: Snapshot, failed: Indexes) -> list[tuple[Indexes, ShardError]]:
    """The shards that failed alike, with the first one's error. The largest group comes first."""
    roster = snapshot.roster
    errors = {member.pod.index: error_of(member) for member in roster.failed} | roster.errors
    groups = defaultdict[tuple[str, str], list[int]](list)
    for index in failed:
        error = errors.setdefault(index, _UNSEEN)
        groups[error.story, _PARTICULARS.sub("", error.words)].append(index)
    return [(Indexes.of(each), errors[each[0]]) for each in sorted(groups.values(), key=len, reverse=True)]


def account(snapshot: Snapshot, groups: list[tuple[Indexes, ShardError]]) -> Iterator[str]:
    counted_by_controller, known = snapshot.job.shards, snapshot.job.known_shards(snapshot.roster)
    assert counted_by_controller
    assert known
    for indexes, error in groups[:MOST_GROUPS]:
        yield f"{_title(indexes)} {error.story}" + (f": {error.words}" if error.words else ".")
    if rest := groups[MOST_GROUPS:]:
        yield f"{_title(Indexes.of(index for indexes, _ in rest for index in indexes))} failed in other ways."
    if doubtful := counted_by_controller.done - known.done:
        yield f"{_title(doubtful)} exited with code 0, but after being told to stop or while nobody watched."
    left = known.total - len(known.done | known.failed | doubtful)
    yield f"{counted(len(known.done), 'shard')} succeeded" + (
        f", and {left:,} did not get to finish." if left else "."
    )


def _title(indexes: Indexes) -> str:
    ranges = some(str(indexes).split(","), MOST_RANGES)
    return f"Shard {ranges}" if len(indexes) == 1 else f"{len(indexes):,} shards ({ranges})"
