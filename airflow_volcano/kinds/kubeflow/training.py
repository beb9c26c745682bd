"""PyTorchJob and TFJob, of the Training Operator."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from airflow_volcano.kinds.kubeflow.job import Goal, KubeflowJob
from airflow_volcano.kinds.kubeflow.manifest import REPLICA_SPECS, RUN_POLICY
from airflow_volcano.spec import Obj
from airflow_volcano.spec.pods import checks as pod_checks
from airflow_volcano.spec.schema.language import fields, some

RESTARTS_PER_POD = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class TrainingJob(KubeflowJob):
    """A job whose pods the Training Operator makes, once Volcano has admitted its PodGroup."""

    api_version: ClassVar[str] = "kubeflow.org/v1"
    product: ClassVar[str] = "Kubeflow's Training Operator"
    role_label: ClassVar[str] = "training.kubeflow.org/replica-type"
    refusal_reasons: ClassVar[tuple[str, ...]] = ("FailedCreatePod",)
    restart_policies: ClassVar[tuple[str, ...]] = ("Never", "OnFailure", "ExitCode", "Always")
    switch: ClassVar[str] = "Have the Training Operator run with --gang-scheduler-name=volcano."
    #: The container that gets the addresses of its peers.
    container: ClassVar[str]

    @classmethod
    def problems(cls, spec: Obj) -> Iterator[str]:
        roles = cls.role_specs(spec)
        for name, role in roles.items():
            path = f"spec.{cls.roles_field}.{name}"
            if all(each["name"] != cls.container for each in role["template"]["spec"]["containers"]):
                yield f"{path}.template.spec.containers: one of them must be called {cls.container}"
            if name in ("Master", "Chief") and cls.replicas(spec, name) != 1:
                yield f"{path}.replicas: must be 1"
        leader, role = next(iter(roles.items()))
        if leader not in ("Master", "Chief", "Worker") or not cls.replicas(spec, leader):
            yield f"spec.{cls.roles_field}: has no pod whose end would be the job's; add a Worker"
        elif role.get("restartPolicy") == "Always":
            yield f"spec.{cls.roles_field}.{leader}.restartPolicy: with Always, the job would never end"

    @classmethod
    def fill_omissions(cls, spec: Obj) -> Iterator[str]:
        roles = cls.role_specs(spec)
        # An elastic job is written to take a worker back. In any other, its peers would wait for ever.
        policy = "OnFailure" if "elasticPolicy" in spec else "Never"
        for name, role in roles.items():
            role.setdefault("replicas", 1)
            if "restartPolicy" not in role:
                role["restartPolicy"] = policy
                yield f"{name} has no restartPolicy: using {policy}."
        restarting = sum(role["replicas"] for role in roles.values() if role["restartPolicy"] != "Never")
        if restarting and "backoffLimit" not in spec["runPolicy"]:
            # The controller adds up the restarts of all pods.
            limit = spec["runPolicy"]["backoffLimit"] = RESTARTS_PER_POD * restarting
            yield f"Pods that fail would restart for ever: using backoffLimit: {limit}."


@dataclass(frozen=True, slots=True, kw_only=True)
class PyTorchJob(TrainingJob):
    """A PyTorchJob as it was last seen."""

    kind: ClassVar[str] = "PyTorchJob"
    roles_field: ClassVar[str] = "pytorchReplicaSpecs"
    role_names: ClassVar[tuple[str, ...]] = ("Master", "Worker")
    container: ClassVar[str] = "pytorch"
    shape: ClassVar[Obj] = fields(
        "nprocPerNode",
        pytorchReplicaSpecs=REPLICA_SPECS,
        runPolicy=RUN_POLICY,
        elasticPolicy=some(
            """rdzvBackend rdzvHost rdzvId minReplicas:int maxReplicas:int maxRestarts:int nProcPerNode:int
            rdzvPort:int standalone:bool""",
            rdzvConf=[fields("key value")],
        ),
    )

    @classmethod
    def goal_of(cls, spec: Mapping[str, Any]) -> Goal:
        return "any" if "elasticPolicy" in spec and list(cls.role_specs(spec)) == ["Worker"] else "all"

    @classmethod
    def is_replaceable(cls, spec: Mapping[str, Any], role: str) -> bool:
        return bool(spec[cls.roles_field][role].get("restartPolicy", "OnFailure") != "Never")


@dataclass(frozen=True, slots=True, kw_only=True)
class TFJob(TrainingJob):
    """A TFJob as it was last seen."""

    kind: ClassVar[str] = "TFJob"
    roles_field: ClassVar[str] = "tfReplicaSpecs"
    role_names: ClassVar[tuple[str, ...]] = ("Chief", "Master", "Worker", "PS", "Evaluator")
    container: ClassVar[str] = "tensorflow"
    shape: ClassVar[Obj] = fields(
        "successPolicy enableDynamicWorker:bool", tfReplicaSpecs=REPLICA_SPECS, runPolicy=RUN_POLICY
    )

    @classmethod
    def problems(cls, spec: Obj) -> Iterator[str]:
        yield from super(TFJob, cls).problems(spec)
        yield from pod_checks.one_of("spec.successPolicy", spec.get("successPolicy") or None, ("AllWorkers",))
        if {"Chief", "Master"} <= spec[cls.roles_field].keys():
            yield f"spec.{cls.roles_field}: has both Chief and Master; keep one"

    @classmethod
    def goal_of(cls, spec: Mapping[str, Any]) -> Goal:
        return "all" if spec.get("successPolicy") == "AllWorkers" else "first"
