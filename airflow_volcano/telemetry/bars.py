"""tqdm's bars: reads one drawing, and tells the bar of the work itself from all the others."""

from __future__ import annotations

import re

from msgspec import Struct

from airflow_volcano.telemetry.reports import NUMBER, Metrics, Source, StepReport, metrics_of

_AMOUNT = r"\d{1,15}(?:\.\d{1,9})?[kMG]?"
_DRAWING = re.compile(
    rf"(?<![\d.])(?P<done>{_AMOUNT})(?:/(?:(?P<size>{_AMOUNT})|\?)|it) "
    r"\[(?P<elapsed>\d{1,6}(?::\d\d){1,2})(?:<(?:(?P<left>\d{1,9}(?::\d\d){1,2})|\?))?, *"
    rf"(?:(?P<rate>{_AMOUNT})|\?) ?(?P<unit>[^,\]]*)(?:, (?P<postfix>[^\]]*))?\]",
    re.ASCII,
)
_PAIR = re.compile(rf"(?<![\w/@.-])([^\W\d][\w/@.-]*)(?:=|: ?)({NUMBER})(?![\w%.])", re.IGNORECASE)
_EPOCH = re.compile(r"epoch\W{0,3}(\d{1,9})(?: ?(?:/|of) ?(\d{1,9}))?", re.IGNORECASE)
_TRAINING = re.compile(r"train|epoch|step|iter", re.IGNORECASE)
_TRAINING_LOSS = re.compile(r"(?!val|eval|test).*loss", re.IGNORECASE)
_SIDE_WORK = re.compile(
    r"\b(eval|val(id|\b)|test|predict|sanity|(down|up|pre)?load|fetch|resolv|extract|map\b|filter|tokeniz"
    r"|generating \w+ split|dataset|examples|casting|saving|writing|computing checksums)",
    re.IGNORECASE,
)
_SIDE_UNIT = re.compile(r"i?B/s|s/B|examples/s|s/ examples")
_SCALES = {"k": 1e3, "M": 1e6, "G": 1e9}
#: A bar that stands still is given up once another has run this much longer.
_ABANDONED_SECONDS = 600


class Bar(Struct):
    """One drawing."""

    done: int
    size: int | None
    elapsed: int
    #: Elapsed and left together.
    expected: int
    #: In steps a second. None before the first step.
    rate: float | None
    #: It is drawn below another bar.
    is_nested: bool
    is_training: bool
    epoch: int | None = None
    epochs: int | None = None
    metrics: Metrics = {}

    @property
    def has_loss(self) -> bool:
        """An evaluation's doesn't count."""
        return any(_TRAINING_LOSS.match(name) for name in self.metrics)

    @property
    def is_evaluation(self) -> bool:
        return not self.has_loss and any("loss" in name.lower() for name in self.metrics)

    def is_same_as(self, other: Bar) -> bool:
        return (self.size, self.is_nested) == (other.size, other.is_nested)


def bar_in(text: str) -> Bar | None:
    """None too for the bar of a download or of an evaluation."""
    if not (found := _DRAWING.search(text)) or _SIDE_UNIT.fullmatch(found["unit"]):
        return None
    label = re.sub(r"\d+%\s*$", "", text[: found.start()].partition("|")[0])
    epoch, words = _EPOCH.search(label), _PAIR.sub("", label)
    if _SIDE_WORK.search(words):
        return None
    metrics = metrics_of(_PAIR.findall(f"{_EPOCH.sub('', label)} {found['postfix'] or ''}"))
    metrics.pop("v_num", None)
    rate, elapsed = _amount(found["rate"]), _seconds(found["elapsed"])
    return Bar(
        done=int(_amount(found["done"]) or 0),
        size=int(_amount(found["size"]) or 0) or None,
        elapsed=elapsed,
        expected=elapsed + _seconds(found["left"] or "0"),
        rate=1 / rate if rate and found["unit"].startswith("s/") else rate,
        is_nested="\x1b[A" in text[found.end() :],
        is_training=bool(epoch or _TRAINING.search(words)) or any(map(_TRAINING_LOSS.match, metrics)),
        epoch=int(epoch[1]) if epoch else None,
        epochs=int(epoch[2]) if epoch and epoch[2] else None,
        metrics=metrics,
    )


class EarlierRun(Struct):
    """How far the program had got before it was started again."""

    step: int
    total: int | None
    rate: float | None


class MainBar(Struct):
    """The bar that counts the work's steps."""

    latest: Bar | None = None
    is_training: bool = False
    has_loss: bool = False
    #: The latest bar to open. It may prove to be the main one only with its next drawing.
    opened: Bar | None = None
    #: The steps of an earlier run that the bar leaves out, as that of `tqdm(range(start, total))` does.
    offset: int = 0
    #: Lightning counts epochs from 0, and most people from 1.
    first_epoch: int = 1
    spans_epochs: bool = False
    #: `latest` is of an earlier run of the program.
    is_past: bool = False
    awaits_first_step: bool = True

    def restart(self) -> None:
        self.is_past, self.opened, self.awaits_first_step = True, None, True

    def read(self, bar: Bar, earlier: EarlierRun | None) -> tuple[StepReport, bool]:
        """The report, and whether it comes from another bar than the last one did."""
        old, offset = self.latest, self._offset_of(bar, earlier)
        if bar.rate is None:
            self.opened = bar
        is_new = old is None or self.is_past or not bar.is_same_as(old)
        if old and not bar.is_same_as(old) and not (offset or self._gives_way_to(bar, old)):
            return StepReport(Source.NONE, metrics=bar.metrics if bar.is_training else {}), False
        if old and not is_new and bar.epoch != old.epoch and bar.rate and bar.done >= old.done:
            self.spans_epochs |= old.epoch is not None
        if is_new:
            if not (old and bar.is_same_as(old)):
                self.offset, self.is_training, self.has_loss, self.spans_epochs = offset, False, False, False
            self.is_past, self.awaits_first_step = False, True
        self.latest, self.is_training = bar, self.is_training or bar.is_training
        self.has_loss |= bar.has_loss
        self.first_epoch = min(self.first_epoch, 1 if bar.epoch is None else bar.epoch)
        return self._report(bar, earlier), is_new

    def _gives_way_to(self, bar: Bar, old: Bar) -> bool:
        if bar.is_evaluation:
            return False
        if self.is_past or old.done == old.size or not bar.is_nested:
            # A bar that has ended with no loss may have been preparing, whatever its label.
            is_sure = self.has_loss or (self.is_training and (self.is_past or old.done != old.size))
            return bar.is_training or (not is_sure and bar.expected > old.elapsed)
        is_better = bar.is_training and not self.is_training
        return old.is_nested and (is_better or bar.elapsed > old.elapsed + _ABANDONED_SECONDS)

    def _offset_of(self, bar: Bar, earlier: EarlierRun | None) -> int:
        may_be_rest = self.is_past and bar.epoch is None and bar.is_training >= self.is_training
        if may_be_rest and earlier and earlier.total and bar.size:
            return left_out if 0 < (left_out := earlier.total - bar.size) <= earlier.step else 0
        return 0

    def _report(self, bar: Bar, earlier: EarlierRun | None) -> StepReport:
        before, total = self.offset, bar.size and bar.size + self.offset
        if bar.epoch is not None and bar.size and not self.spans_epochs:
            before, total = (bar.epoch - self.first_epoch) * bar.size, bar.epochs and bar.epochs * bar.size
        report = StepReport(Source.BAR, before + bar.done, total or None, bar.metrics)
        if not self.awaits_first_step:
            return report
        opened = self.opened if self.opened and self.opened.is_same_as(bar) else None
        report.start = before + opened.done if opened else None
        if bar.rate is not None:
            self.awaits_first_step = False
            # Transformers opens its bar at 0, and adds a checkpoint's steps to its first own one.
            if earlier and report.start == 0 and bar.rate > 3 * (earlier.rate or 0):
                report.start = max(bar.done - 1, 0)
        elif earlier and not report.step:
            report.step = report.start = None
        return report


def _amount(text: str | None) -> float | None:
    return float(text.rstrip("kMG")) * _SCALES.get(text[-1], 1) if text else None


def _seconds(text: str) -> int:
    return sum(int(part) * 60**place for place, part in enumerate(reversed(text.split(":"))))
