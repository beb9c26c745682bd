"""Feeds a recorded trace to the roster, the verdict table and the diagnosis, as the engine would."""

import json
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path

from airflow_volcano.diagnosis.evidence import (
    SETTLE_SECONDS,
    ClusterState,
    Event,
    NodeState,
    PodGroup,
    Queue,
    Quota,
    Snapshot,
)
from airflow_volcano.diagnosis.failure import why_failed
from airflow_volcano.diagnosis.waiting import why_waiting
from airflow_volcano.kinds.job import Tolerance, Verdict
from airflow_volcano.kinds.pods import Pod, seconds
from airflow_volcano.kinds.roster import Roster
from airflow_volcano.kinds.vcjob.job import VcJob

OLD = Path(__file__).parents[1] / "traces"
CURRENT = Path(__file__).parent / "recorded"
GONE = Verdict(False, "job-gone", "is gone, and no verdict was seen")
#: The node of the old traces, which don't record it.
NODE = NodeState("node", "node-uid", {}, {"cpu": 2, "memory": 24 * 2**30, "pods": 110})


def load(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def as_newer_volcano(rows):
    """Finished jobs lose their counters, podless groups their condition, and refusals name a resource."""
    longer = {
        "queue resource quota insufficient": "queue resource quota insufficient: insufficient cpu",
        "resource in cluster is overused": "resource in cluster is overused: overused cpu",
    }
    for row in rows:
        raw = row.get("object", {})
        status = raw.get("status", {})
        if raw.get("kind") == "Job" and VcJob.of(raw).at_rest:
            for counter in ("succeeded", "failed", "taskStatusCount"):
                status.pop(counter, None)
        elif raw.get("kind") == "PodGroup" and "conditions" in status:
            status["conditions"] = [c for c in status["conditions"] if "/0 tasks" not in c.get("message", "")]
        elif raw.get("kind") == "Event":
            raw["message"] = longer.get(raw["message"], raw["message"])
            if raw["reason"] == "PodGroupPending" and "/0 tasks" in raw["message"]:
                continue
        yield row


@dataclass
class Replay:
    tolerance: Tolerance = field(default_factory=Tolerance)
    verdict: Verdict | None = None
    #: The failure report, once there is a verdict.
    report: object = None
    #: Every waiting cause that came up without surroundings, once for each change of key.
    waits: list = field(default_factory=list)

    def __post_init__(self):
        self.job, self.roster, self.now, self.gone = None, Roster(), 0, False
        self._manifest, self._start, self._key, self._changed_at = None, None, None, 0
        self._kept = {kind: {} for kind in ("PodGroup", "Queue", "Event", "Node", "ResourceQuota")}

    def play(self, rows, *, until=float("inf")):
        rows = [row for row in rows if row["t"] <= until]
        # Timestamps are rounded down, so the latest start that they imply is the closest.
        added = (row for row in rows if row["type"] == "ADDED" and row["object"]["kind"] in ("Job", "Pod"))
        self._start = max(seconds(r["object"]["metadata"]["creationTimestamp"]) - r["t"] for r in added)
        for row in rows:
            self._rest_until(self._start + row["t"])
            created = row.get("manifest", {}).get("kind")
            if created == "Job":
                self._manifest = row["manifest"]
            elif created == "Queue":
                meta = {**row["manifest"]["metadata"], "uid": "queue-uid"}
                self._observe({**row["manifest"], "metadata": meta}, gone=False)
            elif "object" in row:
                self._observe(row["object"], gone=row["type"] == "DELETED")
            self._look()
        if until == float("inf"):
            self._rest_until(self.now + SETTLE_SECONDS + 1)
            self._look()
        if self.verdict and (not self.verdict.succeeded or self.verdict.code == "failed-pods"):
            self.report = why_failed(self._at_verdict, self.verdict).cause
            self.fault = why_failed(self._at_verdict, self.verdict).fault
        return self

    @property
    def snapshot(self):
        group = next((g for g in self._kept["PodGroup"].values() if g.name in self.job.group_names), None)
        queue, events = self._kept["Queue"].get(self.job.queue), tuple(self._kept["Event"].values())
        return Snapshot(self.job, self.roster.copy(), group, queue, events, self.now, self._changed_at)

    @property
    def refined(self):
        """The present cause, as told with every right."""
        nodes, groups, quotas = (list(self._kept[k].values()) for k in ("Node", "PodGroup", "ResourceQuota"))
        return why_waiting(self.snapshot, ClusterState(nodes or [NODE], groups, quotas))

    def _rest_until(self, moment):
        """Looks every second, which is more often than the engine does."""
        while self.now and self.now + 1 < moment:
            self.now += 1
            self._look()
        self.now = moment

    def _look(self):
        if self.job is None or self.verdict:
            return
        self.verdict = self.job.judge(self.roster, self.tolerance) or (GONE if self.gone else None)
        if self.verdict:
            self._at_verdict = self.snapshot
            return
        cause = why_waiting(self.snapshot)
        if cause and cause.key != self._key:
            self.waits.append(cause)
        self._key = cause and cause.key

    def _observe(self, raw, *, gone):
        match kind := raw["kind"]:
            case "Job":
                tasks = self._manifest["spec"]["tasks"]
                job = VcJob.of({**raw, "spec": {**raw["spec"], "tasks": tasks}})
                if self.job and job.phase != self.job.phase:
                    self._changed_at = self.now
                self.job, self.gone = job, gone
            case "Pod" if self.job and self.job.owns(Pod.of(raw)):
                self.roster.observe(Pod.of({**raw, "spec": self._pod_spec(raw)}), gone=gone)
            case "Event":
                if event := Event.of({**self._event_metadata(raw), **raw}):
                    self._kept[kind][event.uid] = event
            case "PodGroup" | "Queue" | "Node" | "ResourceQuota":
                record = {"PodGroup": PodGroup, "Queue": Queue, "Node": NodeState}.get(kind, Quota).of(raw)
                if kind == "PodGroup" and record != self._kept[kind].get(record.name):
                    self._changed_at = self.now
                self._kept[kind][record.name] = record
                if gone:
                    del self._kept[kind][record.name]

    def _pod_spec(self, raw):
        """The traces leave out what the pod's template already says."""
        role = raw["metadata"]["labels"]["volcano.sh/task-spec"]
        template = next(task["template"] for task in self._manifest["spec"]["tasks"] if task["name"] == role)
        conditions = {(c["type"], c["status"]) for c in raw["status"].get("conditions", ())}
        node = {"nodeName": "node"} if ("PodScheduled", "True") in conditions else {}
        return {"restartPolicy": "Always", **template["spec"], **node, **raw.get("spec", {})}

    def _event_metadata(self, raw):
        name = f"{raw['involvedObject'].get('uid')} {raw['message']}"
        stamp = datetime.fromtimestamp(int(self.now), timezone.utc).isoformat()
        return {"metadata": {"name": name, "uid": name, "creationTimestamp": stamp}}
