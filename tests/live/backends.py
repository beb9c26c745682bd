"""A test's hold on the secrets backend and the XCom backend of `site/`."""

import json
import secrets
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Outage:
    tally: Path

    @property
    def hits(self):
        """How many calls it has failed."""
        return self.tally.stat().st_size


class Backends:
    def __init__(self, folder):
        self.folder = folder
        for name in ("connections", "outages", "xcom"):
            (folder / name).mkdir(parents=True)

    def add_connection(self, conn_id, extra, conn_type="volcano"):
        self._write(f"connections/{conn_id}", {"conn_type": conn_type, "extra": extra})

    def keep_xcom_outside(self, dag_id):
        """From now on the DAG's XCom rows hold references, as with a backend on object storage."""
        (self.folder / "xcom" / dag_id).mkdir()

    @contextmanager
    def outage(self, backend, *, of=None, key=None, only=None, times=None):
        """The "secrets" or the "xcom" backend raises. An XCom's read does only if it is kept outside.

        Each further argument limits that: to the connection or the DAG `of`, to an XCom's `key`,
        to `only` one kind of component, such as "triggerer", and to the first `times` calls.
        """
        limits = {"backend": backend, "of": of, "key": key, "only": only, "times": times}
        (tally := self.folder / f"outages/{secrets.token_hex(4)}.hits").touch()
        file = self._write(tally.with_suffix(".json"), {k: v for k, v in limits.items() if v is not None})
        try:
            yield Outage(tally)
        finally:
            file.unlink()

    def _write(self, path, value):
        (draft := self.folder / f"{secrets.token_hex(4)}.draft").write_text(json.dumps(value))
        return draft.rename(self.folder / path)
