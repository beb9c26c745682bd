"""The DAG that runs a plan. What differs from task to task comes in the run's configuration."""

from datetime import timedelta

from tests.chaos.plans import LINES, TIMEOUT_SECONDS
from tests.live.scene import DAG, TASK

SCRIPT = f"""trap "exit $3" TERM
job=${{HOSTNAME%-worker-*}} run=$AIRFLOW_VOLCANO_RECOVERY
echo start $job $run $$ >> "$5"
while read what theirs their_run pid; do
  [ "$what $theirs" != "start $job" -o "$their_run" = $run ] ||
    ! grep -qsa "AIRFLOW_VOLCANO_RECOVERY=$their_run" /proc/$pid/environ || echo overlap $job $run $$ >> "$5"
done < "$5"
if [ "$4$run" = hang0 ]; then echo up; sleep 3600 & wait; fi
if [ "$4$run$VC_TASK_INDEX" = "exit 7501" ]; then exit 75; fi
for number in {" ".join(map(str, range(LINES)))}; do echo "line $number"; sleep $1 & wait; done
[ $((VC_TASK_INDEX * $2)) = 0 ] || echo bug $job $run $$ >> "$5"
echo done > /dev/termination-log; exit $((VC_TASK_INDEX * $2))"""


def configuration(plan, nodes, queue, journal):
    """Each command notes in `journal` that it has started, met one of another round, or met its bug."""
    work = {"pause": plan.seconds / LINES, "code": plan.exit_code, "fault": plan.fault}
    return {**work, "nodes": nodes, "queue": queue, "journal": str(journal)}


def source(plan):
    def conf(key):
        return f"{{{{ dag_run.conf.{key} }}}}"

    nodes = {
        "key": "kubernetes.io/hostname",
        "operator": "In",
        "values": [conf("nodes[0]"), conf("nodes[1]")],
    }
    terms = {"nodeSelectorTerms": [{"matchExpressions": [nodes]}]}
    arguments = {
        "task_id": TASK,
        "volcano_conn_id": "chaos",
        "image": "busybox:1.36",
        "cmds": ["sh", "-c", SCRIPT, "sh"],
        "arguments": [
            conf("pause"),
            conf("code"),
            "0" if plan.recovers else "143",
            conf("fault"),
            conf("journal"),
        ],
        "queue_name": conf("queue"),
        "fallbacks": [{"queue_name": "default"}],
        "container_resources": {"requests": {"cpu": "1m"}},
        "labels": {"site": plan.site},
        "pod_template": {
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        },
        "replicas": 2,
        "deferrable": plan.deferrable,
        # The sandbox has Python whatever the image is.
        "runner": plan.recovers or None,
    }
    if plan.can_succeed:
        arguments |= {"retries": 12, "retry_delay": timedelta(seconds=5)}
    if plan.recovers:
        arguments |= {"max_recoveries": 2, "stall_timeout_seconds": 20, "recover_on_exit_code": 75}
    if plan.recovers and not plan.can_succeed:
        arguments["hold_on_failure_seconds"] = 5
    if plan.fault == "timeout":
        arguments["execution_timeout"] = timedelta(seconds=TIMEOUT_SECONDS)
    return DAG.format(dag_id=plan.dag_id, operator="VolcanoJobOperator", call=f"(**{arguments!r})")
