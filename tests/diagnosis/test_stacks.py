"""Which rank the others wait for, told from the stacks that they print."""

from airflow_volcano.diagnosis.findings import read_last_lines
from airflow_volcano.diagnosis.stacks import odd_stacks
from airflow_volcano.runtime.stacks import lines_of

WAITING = [("dag.py", 20, "train"), ("/lib/torch/c10d.py", 7, "all_reduce")]
READING = [("dag.py", 18, "train"), ("/tmp/a/data.py", 3, "read")]


def printed(rank, main, *others):
    """What a rank prints, given each thread's frames from the outermost."""
    dump = "\n".join(
        f"Thread 0x{number:016x} (most recent call first):\n"
        + "".join(f'  File "{path}", line {line} in {name}\n' for path, line, name in reversed(frames))
        for number, frames in enumerate([*others, main])
    )
    return ["loss=0.3", *lines_of(dump, rank)]


def test_the_rank_that_differs_is_named_with_its_pod_and_both_places():
    logs = {
        "job-master-0": printed("0", WAITING, READING) + printed("1", WAITING),
        "job-worker-0": printed("3", READING) + printed("2", WAITING),
    }

    assert odd_stacks(logs) == (
        "The stack of rank 3 (pod job-worker-0) differs from the rest. Look there first.",
        "  rank 3 (pod job-worker-0): train (dag.py:18) > read (data.py:3)",
        "  the other 3 ranks: train (dag.py:20) > all_reduce (c10d.py:7)",
    )


def test_logs_without_stacks_give_nothing():
    assert odd_stacks({"a": ["loss=0.3"], "b": []}) == ()


def test_equal_stacks_are_said_to_be_equal_and_a_pod_without_one_is_named():
    moved = [READING[0], ("/tmp/b/data.py", 3, "read")]

    assert odd_stacks({"a": printed(None, READING), "b": printed(None, moved), "c": ["loss=0.3"]}) == (
        "All 2 ranks that printed a stack were in the same place: train (dag.py:18) > read (data.py:3)",
        "No stack was found in the log of c.",
    )


def test_nobody_is_blamed_without_a_majority():
    assert odd_stacks({"a": printed(None, WAITING), "b": printed(None, READING)}) == (
        "The ranks were in 2 different places, and no place has most of them.",
        "  pod a: train (dag.py:20) > all_reduce (c10d.py:7)",
        "  pod b: train (dag.py:18) > read (data.py:3)",
    )


def test_a_rank_counts_once_with_its_latest_stack_whatever_a_launcher_puts_before_it():
    log = [f"[default0]:{line}" for line in printed("0", WAITING) + printed("0", READING)]

    assert odd_stacks({"a": log}) == (
        "The only stack is that of rank 0 (pod a), which was in: train (dag.py:18) > read (data.py:3)",
    )


def test_deep_stacks_are_shortened_to_where_they_part():
    def deep(line):
        return [("m.py", line if depth == 4 else 1, f"f{depth}") for depth in range(90)]

    report = odd_stacks({"a": printed("0", deep(1)), "b": printed("1", deep(1)), "c": printed("2", deep(9))})

    assert report[1].endswith(": f0 (m.py:1) > ... > f4 (m.py:9) > ... > f88 (m.py:1) > f89 (m.py:1)")
    assert "f4 (m.py:1)" in report[2]


def test_the_report_of_a_large_gang_stays_short():
    report = odd_stacks({f"w-{n}": printed(str(n), [("dag.py", n, "train")]) for n in range(1000)})

    assert len(report) == 7
    assert report[-1] == "  The task's log has 995 more places."


def test_stacks_are_not_taken_for_an_exception_and_hide_none():
    stacks = [line for rank in range(64) for line in printed(str(rank), WAITING, READING)[1:]]
    failure = ["Traceback (most recent call last):", '  File "dag.py", line 3, in train', "KeyError: 'x'"]

    assert read_last_lines(stacks).role == "unknown"
    assert read_last_lines([*failure, *stacks]).excerpt == tuple(failure)
