"""From what programs print to the step, the time left and the steps that were done twice."""

import random
import re
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_volcano.telemetry.chart import MOST_METRICS, MOST_POINTS, Chart
from airflow_volcano.telemetry.formats import BAR_MARKS, LINE_MARKS, reports_in
from airflow_volcano.telemetry.steps import Steps, StepSummary

RECORDED = Path(__file__).with_name("recorded")
MEGATRON = (
    " [2026-01-31 10:00:00] iteration {:8d}/    5000 | consumed samples:   344064 |"
    " learning rate: 2.819000E-04 | lm loss: 5.119438E+00 | grad norm: 1.455 |"
)
TITAN = (
    "[rank0]:[titan] 2026-01-31 10:00:00,338 - root - INFO - \x1b[31m{}step: {:2}  \x1b[32mloss:  3.24405  "
    "\x1b[38;2;180;60;0mgrad_norm:  0.8319  \x1b[36mmemory:  9.46GiB(64.99%)  \x1b[34mtps: 7,282  "
    "\x1b[35mmfu: 0.17%\x1b[39m"
)
TITAN_TOTAL = "[titan] INFO - Trainer is initialized with local batch size 1, total steps 900 (warmup 2)"


def feed(steps, *lines, at=1000):
    """Each line is a text, which comes a second after the one before, or its time and its text."""
    for line in lines:
        at, text = line if isinstance(line, tuple) else (at + 1, line)
        for drawing in (
            text.split("\r") if any(mark in text.encode() for mark in LINE_MARKS + BAR_MARKS) else ()
        ):
            for report in reports_in(drawing):
                steps.add(report, at)
    return steps


def stored(steps):
    """As the next job gets it."""
    steps = msgspec.json.decode(msgspec.json.encode(steps), type=Steps)
    steps.restart()
    return steps


def recorded(name):
    lines = (
        line.partition(" ") for line in (RECORDED / f"{name}.log").read_bytes().decode().split("\n")[:-1]
    )
    return [(float(at), text) for at, _, text in lines]


def bar(done, size, label="", seconds=9, end="", unit="it", postfix=""):
    pace = f"[00:{seconds:02}<00:{seconds:02},  2.00{unit}/s" if seconds else f"[00:00<?, ?{unit}/s"
    return (
        f"\r{label and label + ': '}{100 * done // size:3}%|██▍       | {done}/{size} {pace}{postfix}]{end}"
    )


@pytest.mark.parametrize(
    ("name", "total"),
    [("transformers", 100), ("transformers-bar", 100), ("lightning", 100), ("lightning-bar", None)],
)
def test_recorded_libraries_through_a_resume(name, total):
    steps = feed(Steps(), *recorded(f"{name}-1"))
    reached = steps.summary.step
    assert reached in (47, 48), "Lightning finishes its step before it stops"
    steps, lines, estimates = stored(steps), recorded(f"{name}-2"), {}
    for line in lines:
        feed(steps, line)
        assert steps.summary.step >= 40
        assert steps.summary.total == total
        if steps.seconds_left and steps.summary.step <= 80:
            estimates[steps.run.advanced_at] = steps.seconds_left
    assert (steps.summary.step, steps.lost_steps) == (100, reached - 40)
    assert 0 < steps.summary.metrics["loss"] < 5
    assert bool(estimates) == bool(total)
    for at, left in estimates.items():
        assert left == pytest.approx(steps.run.advanced_at - at, rel=0.2)


@pytest.mark.parametrize(
    ("lines", "summary"),
    [
        (
            [MEGATRON.format(20), " validation loss at iteration 30 | lm loss value: 1.0E+00 |"],
            (
                20,
                5000,
                {
                    "consumed samples": 344064,
                    "learning rate": 2.819e-4,
                    "lm loss": 5.119438,
                    "grad norm": 1.455,
                },
            ),
        ),
        (
            [TITAN_TOTAL, TITAN.format("", 14), TITAN.format("validate ", 99)],
            (14, 900, {"loss": 3.24405, "grad_norm": 0.8319, "memory": 9.46, "tps": 7282, "mfu": 0.17}),
        ),
        (
            ["[rank0]: ::volcano::progress step=1 total=9", "::volcano::progress val/acc=.5"],
            (1, 9, {"val/acc": 0.5}),
        ),
        (["::volcano::progress step=5", bar(9, 10, postfix=", loss=1"), MEGATRON.format(7)], (5, None, {})),
        (["::volcano::progress step=12 total=10"], (12, None, {})),
        (["\r1234it [00:09, 137.11it/s, loss=nan]"], (1234, None, {"loss": None})),
        ([bar(3, 10, "loss: 0.25")], (3, 10, {"loss": 0.25})),
        ([bar(5, 20, "Epoch 1/3"), bar(0, 20, "Epoch 2/3", 0), bar(5, 20, "Epoch 2/3")], (25, 60, {})),
        ([bar(50, 900, "Epoch 0"), bar(150, 900, "Epoch 1")], (150, 900, {})),
        ([bar(2, 10, "Epochs"), bar(7, 500, end="\x1b[A", postfix=", loss=2")], (2, 10, {"loss": 2})),
        ([bar(900, 900, seconds=1), bar(1, 50, seconds=5)], (1, 50, {})),
        ([bar(900, 900, "Packing train", seconds=1), bar(1, 50, seconds=5)], (1, 50, {})),
        (
            [bar(5, 50, "Epoch 1/2"), bar(7, 8, "Epoch 1/2", postfix=", val_loss=1")],
            (5, 100, {"val_loss": 1}),
        ),
        ([bar(5, 50), "Best so far at step: 3 loss: 0.3", bar(6, 50)], (6, 50, {})),
        ([f"::volcano::progress step={n} total=2" for n in (1, 2, 1)], (1, 2, {})),
        ([bar(50, 50, seconds=50), bar(8, 8, seconds=2)], (50, 50, {})),
        ([bar(5, 50), bar(7, 8, seconds=30, end="\x1b[A")], (5, 50, {})),
        ([bar(50, 50), bar(0, 50, seconds=0), bar(4, 50)], (4, 50, {})),
        (
            ['##airflow-volcano## status {"percent":40,"metrics":{"f1":"0.7","name":"x"}}'],
            (40, 100, {"f1": 0.7}),
        ),
    ],
    ids=[
        "megatron",
        "torchtitan",
        "own lines",
        "own lines come first",
        "past the total",
        "no total",
        "a metric as the label",
        "a bar for each epoch",
        "one bar for all epochs",
        "an inner bar",
        "after preparing",
        "after preparing the training",
        "an evaluation by its loss",
        "a stray line",
        "short epochs",
        "before a last evaluation",
        "around an evaluation",
        "the same bar again",
        "a percentage",
    ],
)
def test_formats(lines, summary):
    assert feed(Steps(), *lines).summary == StepSummary(*summary)


@pytest.mark.parametrize(
    "line",
    [
        "\rmodel.safetensors:  45%|████▌     | 2.21G/4.92G [00:20<00:24, 110MB/s]",
        bar(1, 4, "Loading checkpoint shards"),
        bar(3, 9, "Fetching 9 files"),
        bar(100, 900, "Map", unit=" examples"),
        bar(3, 9, "Validation DataLoader 0", postfix=", loss=1"),
        bar(3, 9, "Epoch 3 eval"),
        bar(3, 9, "Adding EOS to train dataset"),
        "Traceback: step: 3 failed",
        "{'name': 'x', 'step': 3}",
    ],
)
def test_what_is_not_the_trainings_progress(line):
    assert feed(Steps(), line).summary is None


@pytest.mark.parametrize(
    ("first", "second", "lost", "step"),
    [
        ([MEGATRON.format(n) for n in (560, 570)], [MEGATRON.format(n) for n in (510, 520)], 70, 520),
        ([MEGATRON.format(n) for n in (0, 100, 600)], [MEGATRON.format(n) for n in (500, 600)], 100, 600),
        ([TITAN.format("", 570)], ["INFO - Training starts at step 501", TITAN.format("", 510)], 70, 510),
        ([bar(57, 100)], [bar(40, 100, seconds=0), bar(46, 100)], 17, 46),
        ([bar(57, 100)], [bar(0, 60, seconds=0), bar(6, 60)], 17, 46),
        ([bar(50, 100), bar(57, 100)], [bar(0, 100, seconds=0), bar(6, 100)], 57, 6),
        ([bar(57, 100, postfix=", loss=1")], [bar(900, 900)], 0, 57),
        ([bar(57, 100)], [bar(60, 100, seconds=0)], 0, 60),
    ],
    ids=[
        "every tenth",
        "from step 0",
        "a stated start",
        "initial",
        "a shorter range",
        "from scratch",
        "preparing",
        "saved at the end",
    ],
)
def test_lost_steps(first, second, lost, step):
    steps = feed(stored(feed(Steps(), *first)), *second, at=2000)
    assert (steps.lost_steps, steps.summary.step) == (lost, step)


@pytest.mark.parametrize("seed", range(20))
def test_over_many_recoveries_the_lost_steps_are_exact_and_the_time_left_follows_the_pace(seed):
    dice, steps, at, saved, lost = random.Random(seed), Steps(), 1000, 0, 0
    for _ in range(4):
        pace, last = dice.uniform(0.2, 30), saved + dice.randrange(150, 900)
        steps, at = stored(steps), at + 500
        for step in range(saved + 1, last + 1):
            # It warms up, and each step varies.
            at += pace * dice.uniform(0.7, 1.3) * (5 if step < saved + 5 else 1)
            feed(steps, (at, f"::volcano::progress step={step} total=10000"))
        assert steps.lost_steps == lost
        assert steps.seconds_left == pytest.approx((10000 - last) * pace, rel=0.2)
        saved = last // 100 * 100
        lost += last - saved


PIECES = ["::volcano::progress ", "step=", "total=", " ", "9" * 400, "1e999", "-1", "0", "7", "/", "%|", "|"]
PIECES += [
    " [00:00<?, ",
    "it/s]",
    "Epoch ",
    "iteration ",
    "step: ",
    "  loss: ",
    "{'loss': ",
    "}",
    "٣",
    "\x1b[A",
]


@given(
    st.lists(st.lists(st.sampled_from([*PIECES, bar(0, 1), bar(1, 1)]), max_size=12).map("".join), max_size=6)
)
def test_no_text_breaks_the_count_or_its_storing(lines):
    steps = feed(stored(feed(Steps(), *lines)), *lines)
    assert stored(steps).summary == steps.summary
    assert (steps.seconds_left or 0) >= 0


def test_a_patterns_groups_that_are_no_numbers_are_left_out():
    (report,) = reports_in("at 5 in eval", re.compile(r"at (?P<step>\d+) in (?P<phase>\w+)(?P<absent>!)?"))
    assert (report.step, report.total, report.metrics) == (5, None, {})


def test_a_week_of_many_metrics_takes_a_fixed_room_and_keeps_its_shape():
    chart, names = Chart(), [*(f"metric {n}" for n in range(20)), "epoch", "train/loss"]
    for second in range(0, 7 * 86400, 60):
        is_down = 200_000 < second < 260_000
        chart.add_metrics(1e9 + second, dict.fromkeys(names, None if is_down else 1e6 - second))
    loss = chart.metrics["train/loss"].values
    assert len(chart.metrics) == MOST_METRICS
    assert MOST_POINTS / 2 < len(loss) <= MOST_POINTS
    assert len(msgspec.json.encode(chart)) < 12_000
    assert loss[int(230_000 / chart.seconds)] is None
    assert loss[10] == pytest.approx(1e6 - 10.5 * chart.seconds, rel=0.002)
