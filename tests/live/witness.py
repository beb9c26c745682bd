"""What happened to a namespace's jobs and pods, as the cluster tells it, with no help from the engine."""

import json
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field

import urllib3

ENDED = ("Completed", "Failed", "Terminated", "Aborted", "Succeeded")


@dataclass
class SeenJob:
    uid: str
    name: str
    task: tuple
    size: int
    created_at: float
    #: When it was first seen deleted or ended.
    stopped_at: float | None = None
    #: By pod name. Pods that were told to stop are left out: they did not end by themselves.
    exit_codes: dict = field(default_factory=dict)
    pods: set = field(default_factory=set)
    queue: str = "default"

    @property
    def succeeded(self):
        return list(self.exit_codes.values()) == [0] * self.size


class Witness:
    """Each kind has one watch, whose events are in the cluster's own order. So no overlap is too short."""

    #: The labels that tell one task from another.
    IDENTITY = ("dag_id", "run_id", "task_id", "map_index")

    def __init__(self, cluster, namespace):
        self._cluster, self._namespace = cluster, namespace
        self._lock, self._closed = threading.Lock(), False
        self._jobs = {}
        self._exit_codes, self._pods = defaultdict(dict), defaultdict(set)
        self._live = {"jobs": defaultdict(dict), "pods": defaultdict(dict)}
        self._versions, self._fault = {}, None
        #: The tasks that had two live jobs, or live pods of two jobs, at one time.
        self.duplicates = set()

    def __enter__(self):
        for plural in self._live:
            listed = self._cluster.request("GET", self._cluster.path(plural, self._namespace))
            assert not listed["items"], "A witness must be there from the start."
            version = listed["metadata"]["resourceVersion"]
            threading.Thread(target=self._watch, args=(plural, version), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._closed = True

    def jobs(self, **labels):
        """Every job there has been, oldest first, or those with these identity labels."""
        assert not self._fault, f"The witness missed events: {self._fault!r}"
        with self._lock:
            return [job for job in self._jobs.values() if labels.items() <= dict(job.task).items()]

    def live_pods(self):
        with self._lock:
            return sum(map(len, self._live["pods"].values()))

    def _watch(self, plural, version):
        path = self._cluster.path(plural, self._namespace)
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": 20}
        while not self._closed:
            try:
                response = self._cluster.send("GET", path, stream=True, resourceVersion=version, **query)
                assert response.status == 200, response.data
                for event in map(json.loads, response):
                    assert event["type"] != "ERROR", event
                    version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        with self._lock:
                            self._note(plural, event["object"], gone=event["type"] == "DELETED")
            except (urllib3.exceptions.HTTPError, OSError):
                time.sleep(0.2)
            except Exception as error:
                self._fault = error
                return

    def _note(self, plural, obj, *, gone):
        meta, status = obj["metadata"], obj.get("status") or {}
        labels = meta.get("labels") or {}
        task = tuple((key, labels.get(key)) for key in self.IDENTITY)
        if plural == "jobs":
            uid, phase = meta["uid"], status.get("state", {}).get("phase")
            live = not (gone or meta.get("deletionTimestamp") or phase in ENDED)
            size = sum(role["replicas"] for role in obj["spec"]["tasks"])
            seen = SeenJob(
                uid, meta["name"], task, size, time.time(), None, self._exit_codes[uid], self._pods[uid]
            )
            seen = self._jobs.setdefault(uid, seen)
            seen.queue = obj["spec"].get("queue", "default")
            seen.stopped_at = None if live else seen.stopped_at or time.time()
        else:
            # A pod that is being deleted still runs, and still holds its GPUs.
            uid, live = meta["ownerReferences"][0]["uid"], not (gone or status.get("phase") in ENDED)
            self._pods[uid].add(meta["uid"])
            for container in status.get("containerStatuses") or ():
                ended = container["state"].get("terminated")
                if ended and not (meta.get("deletionTimestamp") and ended["exitCode"]):
                    self._exit_codes[uid][meta["name"]] = ended["exitCode"]
        owners = self._live[plural][task]
        if live:
            owners[meta["uid"]] = uid
        else:
            owners.pop(meta["uid"], None)
        if len(set(owners.values())) > 1:
            self.duplicates.add(task)
