"""The protocol of a kind: all that the engine needs to know about a job."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import msgspec

from airflow_volcano.kinds.pods import Pod, seconds
from airflow_volcano.kinds.roster import Member, Roster
from airflow_volcano.kinds.shards import Indexes, Shards
from airflow_volcano.spec import Obj
from airflow_volcano.spec.accelerators import Accelerators
from airflow_volcano.spec.bundle import Bundle
from airflow_volcano.spec.identity import FALLBACK, PREFIX, ROUNDS, Identity, stamp
from airflow_volcano.spec.parse.merge import merge
from airflow_volcano.spec.pods.additions import keep_autoscalers_off
from airflow_volcano.spec.pods.node_rules import required_terms
from airflow_volcano.spec.pods.requests import pod_requests
from airflow_volcano.spec.request import Cluster, JobRequest

T = TypeVar("T")
MOST_PODS_FOLLOWED = 16
#: Removes a finished job whose task never came back for it. Long, since the verdict goes with the job.
BACKSTOP_TTL_SECONDS = 7 * 24 * 3600
#: Annotations. The first has each role's accelerators, where their names in its requests don't tell.
#: The second has what the gang asks for. It reaches the PodGroup, whose own sum omits `limits`.
ACCELERATORS, ASKS = "accelerators", "asks"


def annotations_of(raw: Mapping[str, Any]) -> dict[str, str]:
    """An object's annotations that are ours, without their prefix."""
    annotations = raw["metadata"].get("annotations") or {}
    return {key[len(PREFIX) :]: text for key, text in annotations.items() if key.startswith(PREFIX)}


def note_amounts(job: Obj, annotation: str, amounts: Mapping[str, object]) -> None:
    job["metadata"]["annotations"][PREFIX + annotation] = json.dumps(amounts, separators=(",", ":"))


def noted_amounts(annotations: Mapping[str, str], annotation: str, shape: type[T]) -> T | None:
    """None too for one that somebody has edited into another shape."""
    try:
        return msgspec.json.decode(annotations.get(annotation, ""), type=shape)
    except msgspec.DecodeError:
        return None


@dataclass(frozen=True, slots=True)
class Tolerance:
    """The operator's arguments that bear on a verdict."""

    #: A number is the most that may fail.
    allow_failed_pods: bool | int = False
    fail_fast: bool = True
    wait_on_abort: bool = False

    def allows(self, failed_pods: int) -> bool:
        return self.allow_failed_pods is True or failed_pods <= self.allow_failed_pods


@dataclass(frozen=True, slots=True)
class Verdict:
    """Whether a job succeeded, as its kind reads its status."""

    succeeded: bool
    #: Stable. It becomes the cause's code where the pods tell no better story.
    code: str
    #: Completes "Job <name> …".
    summary: str
    remedy: str = ""
    #: The controller's own words, where it knows the cause better than the pods do.
    account: tuple[str, ...] = ()
    #: That of the work, by that account.
    exit_code: int | None = None
    #: Somebody stopped the job on purpose, so no pod is to blame.
    from_outside: bool = False
    #: When the gang stopped doing useful work, if no pod tells.
    since: float | None = None
    #: For a job that is withdrawn: the number of the alternative that has room.
    gives_way_to: int | None = None
    #: For a stall: the pod to look at first.
    suspect: str | None = None


@dataclass(frozen=True, slots=True)
class RolePlan:
    """One role of a gang, as its manifest asks for it."""

    name: str
    replicas: int
    #: What one pod asks of its node, in cores, bytes and pieces.
    requests: Mapping[str, float] = field(default_factory=dict)
    node_selector: Mapping[str, str] = field(default_factory=dict)
    #: The terms of its required node affinity.
    node_terms: Sequence[Obj] = ()

    @classmethod
    def of(cls, name: str, replicas: int, template: Mapping[str, Any]) -> RolePlan:
        spec = template.get("spec") or {}
        requests = {resource: float(amount) for resource, amount in pod_requests(spec).items()}
        return cls(name, replicas, requests, spec.get("nodeSelector") or {}, required_terms(spec))

    @property
    def stored(self) -> Obj:
        """For an annotation. A triggerer of an earlier release refuses any other field."""
        return {name: getattr(self, name) for name in ("name", "replicas", "requests", "node_selector")}


@dataclass(frozen=True, slots=True)
class Change:
    """A request to a job's controller: a Volcano Command's action, or else a merge patch."""

    command: str = ""
    patch: Mapping[str, Any] | None = None
    #: The subresource that the patch is for.
    part: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Job(ABC):
    """A kind of job. The class knows how to write one, and an instance is one as it was last seen.

    A kind whose pods others create has no manifest, and leaves out the methods that raise here.
    """

    api_version: ClassVar[str]
    kind: ClassVar[str]
    short_name: ClassVar[str] = ""
    #: With its API group, where another kind has the same name.
    qualified_kind: ClassVar[str] = ""
    #: What has to be installed for the cluster to run it.
    product: ClassVar[str] = "Volcano"
    #: The values that `framework` may have.
    frameworks: ClassVar[tuple[str, ...]] = ()
    #: What messages call it.
    noun: ClassVar[str] = "Job"
    #: The pod label whose value is the job's name. Empty for a kind whose pods others create.
    pod_label: ClassVar[str]
    role_label: ClassVar[str] = ""
    #: The keys under which a manifest names a PriorityClass.
    priority_keys: ClassVar[tuple[str, ...]] = ("priorityClassName",)
    #: The reasons of its controller's events that say that pods were refused, besides FailedCreate.
    refusal_reasons: ClassVar[tuple[str, ...]] = ()
    #: The kinds of its `pod_creators`, besides Kubernetes' Job.
    creator_kinds: ClassVar[tuple[str, ...]] = ()
    #: If it goes before its pods, its controller may overlook the next job of that name.
    pods_go_first: ClassVar[bool] = False
    #: Volcano's admission refuses it if its queue takes no work.
    queue_is_checked: ClassVar[bool] = False
    #: A deleted one stays, and may start pods, until its controller has let go of it.
    has_finalizer: ClassVar[bool] = False
    #: Its controller makes a deleted PodGroup again, at full size.
    recreates_group: ClassVar[bool] = False
    #: Its controller fails it over a deleted pod, and deletes none before that.
    fails_with_deleted_pod: ClassVar[bool] = False
    #: Its controller leaves a container's command alone, so the runner can be put in front of it.
    runs_commands_as_given: ClassVar[bool] = False
    #: Its pods are no gang. Its controller replaces each by itself, but only once that pod has ended.
    pods_stand_alone: ClassVar[bool] = False
    #: The phases in which a write to it may make its controller start it twice.
    submitting_phases: ClassVar[tuple[str, ...]] = ()

    name: str
    namespace: str
    uid: str
    created_at: float | None = None
    deleting: bool = False
    #: Our own annotations, without their prefix.
    annotations: Mapping[str, str] = field(default_factory=dict)
    phase: str = "Pending"
    #: No controller has written its status, although its kind's does so at once.
    unattended: bool = False
    #: Its controller starts no more pods.
    at_rest: bool = False
    #: Once it is at rest, its controller deletes the pods that still run.
    stops_pods_at_rest: bool = False
    #: It is at rest until somebody resumes it.
    suspended: bool = False
    #: Its controller is replacing its pods.
    restarting: bool = False
    #: Its controller may do so, after which the cluster no longer tells when it first started.
    may_restart: bool = True
    #: It is on its way to a failure, so a retry must not adopt it.
    failing: bool = False
    #: Why nothing short of deleting it gives its resources back, if that is so.
    why_not_keepable: str = ""
    queue: str = "default"
    roles: tuple[RolePlan, ...] = ()
    min_available: int = 1
    restarts: int = 0
    #: It has had its nodes, even if it has none now.
    has_run: bool = False
    network_topology: Mapping[str, Any] | None = None
    #: As its controller counts them, and those that it leaves out since earlier jobs did them.
    shards: Shards | None = None
    done_before: Indexes = Indexes()  # noqa: RUF009

    @classmethod
    def kind_name(cls) -> str:
        """What records, and arguments called `kind`, know this kind by."""
        return cls.qualified_kind or cls.kind

    @classmethod
    def compose(cls, request: JobRequest, cluster: Cluster | None) -> Bundle:
        """The job that `request` describes, in its queue and checked, but not yet named."""
        raise NotImplementedError

    @staticmethod
    def pod_templates(job: Obj) -> list[Obj]:
        """The job's own dicts, not copies."""
        raise NotImplementedError

    @classmethod
    def change_pods(cls, bundle: Bundle, change: Callable[[Obj], None], author: str) -> None:
        """Let `change` edit each whole pod template. An error for what the kind can't do names `author`."""
        for template in cls.pod_templates(bundle.job):
            change(template)

    @staticmethod
    def name_room(job: Obj) -> int:
        """The longest name that leaves room for the names derived from it."""
        raise NotImplementedError

    @staticmethod  # noqa: B027
    def finalize(job: Obj, *, short_lived: bool) -> None:
        """Make the changes that need the job's name. A `short_lived` job isn't kept after its end."""

    @classmethod
    def variable_lists(cls, bundle: Bundle) -> Iterator[tuple[list[Obj], Collection[str]]]:
        """Each container's own `env`, and the names that it gets from elsewhere."""
        for template in cls.pod_templates(bundle.job):
            for container in (*template["spec"].get("initContainers", ()), *template["spec"]["containers"]):
                yield container.setdefault("env", []), ()

    @classmethod
    def pod_specs(cls, bundle: Bundle) -> list[Obj]:
        """Each role's pod with what it inherits, to be read and not changed."""
        own = [template.get("spec", {}) for template in cls.pod_templates(bundle.job)]
        return list(map(merge, bundle.inherited, own)) if bundle.inherited else own

    @classmethod
    def add_resources(cls, bundle: Bundle, role: str, resources: Obj) -> None:
        """To the first container of that role."""
        names = [each.name for each in cls.unsent(bundle.job).roles]
        container = cls.pod_templates(bundle.job)[names.index(role)]["spec"]["containers"][0]
        container["resources"] = merge(container.get("resources", {}), resources)

    @staticmethod  # noqa: B027
    def use_accelerators(bundle: Bundle, accelerators: Accelerators) -> None:
        """Tell the job's program how many it has, unless its controller does."""

    @classmethod
    def leave_faults_to_runners(cls, bundle: Bundle, *, is_built: bool) -> str:
        """Make the job one whose controller only makes a deleted pod again. Gives why not, if it can't be.

        `is_built` if the provider has written its policies.
        """
        return f"a {cls.kind}'s controller decides what becomes of its pods"

    @staticmethod
    def has_own_claims(bundle: Bundle) -> bool:
        """Whether a claim is made for the job, and deleted with it."""
        return False

    @staticmethod
    def reuse_claims(job: Obj, earlier: Obj) -> list[str]:
        """Make `job` mount the claims that the controller made for `earlier`, and give their names."""
        return []

    @staticmethod
    def hold_back(job: Obj) -> None:
        """Make a job of shards wait for the changes of `leave_out`."""
        raise NotImplementedError

    @staticmethod
    def leave_out(done: Indexes) -> tuple[Change, Change]:
        """How to tell its controller that these shards are done, and how to let it start."""
        raise NotImplementedError

    @classmethod
    def stamped(
        cls,
        bundle: Bundle,
        identity: Identity,
        namespace: str,
        *,
        name: str | None = None,
        unique_name: bool | None = None,
        short_lived: bool = False,
        number: int = 0,
    ) -> Bundle:
        """A composed job, named, hashed and labelled as the work of `identity`."""
        bundle = stamp(
            bundle,
            identity,
            namespace=namespace,
            name=name,
            unique_name=unique_name,
            pod_templates=cls.pod_templates,
            number=number,
            name_room=cls.name_room(bundle.job),
        )
        cls.finalize(bundle.job, short_lived=short_lived)
        for template in cls.pod_templates(bundle.job):
            keep_autoscalers_off(template)
        return bundle

    @classmethod
    @abstractmethod
    def of(cls, raw: Mapping[str, Any]) -> Job: ...

    @classmethod
    def read_pod(cls, raw: Mapping[str, Any]) -> Pod:
        return Pod.of(raw, cls.role_label)

    @classmethod
    def unsent(cls, raw: Mapping[str, Any]) -> Job:
        """A job that no server has seen."""
        return cls.of({**raw, "metadata": {"name": "", "uid": "", **raw["metadata"]}})

    @staticmethod
    def metadata(raw: Mapping[str, Any]) -> dict[str, Any]:
        """The fields that every kind reads in the same way."""
        meta = raw["metadata"]
        return {
            "name": meta["name"],
            "namespace": meta.get("namespace", ""),
            "uid": meta["uid"],
            "created_at": seconds(meta.get("creationTimestamp")),
            "deleting": bool(meta.get("deletionTimestamp")),
            "annotations": annotations_of(raw),
        }

    @property
    def size(self) -> int:
        return sum(role.replicas for role in self.roles)

    @property
    def rounds(self) -> str:
        """Empty unless its runners keep its pods between the runs of their commands. See `ROUNDS`."""
        return self.annotations.get(ROUNDS.removeprefix(PREFIX), "")

    @property
    def fallback(self) -> int:
        """Which of its task's fallbacks it runs, or 0."""
        return noted_amounts(self.annotations, FALLBACK.removeprefix(PREFIX), int) or 0

    @property
    def asks(self) -> dict[str, float]:
        """The least that any gang of `min_available` pods requests, of each resource."""
        total = {}
        for resource in dict.fromkeys(resource for role in self.roles for resource in role.requests):
            left, amount = self.min_available, 0.0
            for each, replicas in sorted((r.requests.get(resource, 0), r.replicas) for r in self.roles):
                amount, left = amount + each * min(replicas, left), max(left - replicas, 0)
            total[resource] = round(amount, 3)
        return {resource: amount for resource, amount in total.items() if amount}

    @property
    def accelerators(self) -> dict[str, dict[str, float]]:
        """Those of one pod of each role, by their names."""
        noted = noted_amounts(self.annotations, ACCELERATORS, dict[str, dict[str, float]])
        return noted or {role.name: Accelerators().among(role.requests) for role in self.roles}

    @property
    @abstractmethod
    def group_names(self) -> tuple[str, ...]:
        """The names that its controller may give its PodGroup."""

    @property
    def title(self) -> str:
        return f"{self.noun} {self.namespace}/{self.name}"

    @property
    def resume_advice(self) -> str:
        return "Set its spec.suspend to false."

    @property
    def missing_pods_advice(self) -> str:
        return "Read the log of the job's controller."

    def judge(self, roster: Roster, tolerance: Tolerance) -> Verdict | None:
        """The verdict, or None while the job may still succeed. No controller tells all of it."""
        verdict = self.judge_status(roster, tolerance)
        # One that waits only for pods on a dead node would wait for ever.
        if verdict is None and not roster.live and any(m.lost for m in roster.members.values()):
            ended = self.destination()
            verdict = ended.judge_status(roster, tolerance) if ended else None
        for member in roster.cut_short.values():
            if verdict and verdict.succeeded and self.needs(member, roster, tolerance):
                return Verdict(False, "job-failed", "did not finish its work")
            if verdict is None and member.lost and not member.gone and self.needs(member, roster, tolerance):
                return Verdict(False, "job-failed", "can't go on")
        return verdict

    @abstractmethod
    def judge_status(self, roster: Roster, tolerance: Tolerance) -> Verdict | None:
        """What its status and its controller's rules make of it."""

    def known_shards(self, roster: Roster) -> Shards | None:
        """`shards`, as far as the pods bear them out."""
        return None

    def awaited_action(self, roster: Roster, tolerance: Tolerance) -> tuple[float, Verdict] | None:
        """If only its controller can still save it: how long that may take, and the verdict after that."""
        return None

    def needs(self, member: Member, roster: Roster, tolerance: Tolerance) -> bool:
        """Whether the job can't succeed without the work of this pod, which was cut short."""
        return member.pod.interrupted

    def stop(self, *, succeeded: bool) -> Change:
        """How to stop its pods and keep the job."""
        raise NotImplementedError

    def suspend(self, *, resume: bool = False) -> Change:
        return Change(patch={"spec": {"suspend": not resume}})

    def missing_pods(self, roster: Roster) -> list[Pod]:
        """The pods that its success rests on and that nobody has seen. `*` stands for a name's random end."""
        return []

    def ended_by_a_deletion(self, roster: Roster) -> bool:
        """Whether only a deleted pod is left to explain its end, unless somebody asked for that."""
        return False

    def destination(self) -> Job | None:
        """What it becomes once its pods are gone, if that is all it waits for."""
        return None

    @property
    def pod_creators(self) -> tuple[str, ...]:
        """The names of the objects that create its pods, and report a refusal."""
        return ()

    def lacks_pods(self, roster: Roster) -> bool:
        """Whether a refusal that names no pod may still hold."""
        return not roster.members

    def owns(self, pod: Pod) -> bool:
        """Whether a pod that bears this job's name is this job's, and not that of an earlier namesake."""
        return (pod.created_at or 0) >= (self.created_at or 0)

    def is_leader(self, pod: Pod) -> bool:
        """Whether this is rank 0, whose result is the job's."""
        return pod.index == 0 and bool(self.roles) and pod.role == self.roles[0].name

    def rank_of(self, pod: Pod) -> int | None:
        """None where the roles are not numbered in one run."""
        return pod.index if len(self.roles) == 1 else None

    def is_logged(self, pod: Pod) -> bool:
        """Whether `log_pods="auto"` follows this pod while it is healthy."""
        return self.size <= MOST_PODS_FOLLOWED or pod.index == 0
