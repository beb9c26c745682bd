"""What Airflow learns about this provider at start-up."""

from typing import Any

VERSION = "0.2.0"

#: The form's field for a kubeconfig. Every Airflow masks an extra that has "secret" in its name.
PASTED_KUBECONFIG = "secret_kube_config"
#: The connection's extras: label, JSON type and help.
CONNECTION_FIELDS = {
    "in_cluster": ("In-cluster configuration", "boolean", "Use the service account of Airflow's own pod."),
    "kube_config_path": ("Kubeconfig path", "string", "A file that workers and triggerers can both read."),
    PASTED_KUBECONFIG: (
        "Kubeconfig",
        "string",
        "As JSON, since this field drops line breaks: kubectl config view --minify --flatten -o json",
    ),
    "cluster_context": ("Context", "string", "A context of the kubeconfig. Default: its current one."),
    "namespace": ("Namespace", "string", "For jobs that name none."),
    "queue_name": ("Queue", "string", "The Volcano queue for jobs that name none."),
    "dashboard_url": (
        "Dashboard URL",
        "string",
        "Each task links here. "
        "May hold {namespace}, {name}, {uid}, {created_ms}, {dag_id}, {task_id}, {run_id}.",
    ),
    "disable_verify_ssl": ("Skip TLS verification", "boolean", "Trust any certificate of the API server."),
    "disable_tcp_keepalive": (
        "Disable TCP keepalive",
        "boolean",
        "Send no keepalive probes on open streams.",
    ),
}
FIELD_BEHAVIOUR = {"hidden_fields": ["host", "schema", "login", "password", "port"], "relabeling": {}}

#: The `[volcano]` section: type, default and help.
SETTINGS = {
    "instance_name": ("string", "default", "Names this Airflow in its jobs' labels and its tasks' keys."),
    "accelerators": ("string", "", "More resource names and DRA device classes that count as GPUs."),
    "api_retry_seconds": ("float", "300", "How long a request is tried again while the API server is away."),
    "api_silence_seconds": (
        "float",
        "40",
        "How long a request or a stream may be silent before it is redone.",
    ),
    "fault_grace_seconds": ("float", "90", "How long a pull error or a missing Secret may last."),
    "gc_freeze": ("boolean", "True", "Exempt a triggerer's start-up objects from garbage collection."),
    "max_recoveries": (
        "integer",
        "0",
        "The default of max_recoveries: how often one try may recover its gang.",
    ),
    "node_grace_seconds": ("float", "60", "How long a node may be not ready before its pods count as lost."),
    "replace_pod_seconds": ("float", "600", "How long a gang keeps its nodes while it waits for a new pod."),
    "runner_wait_seconds": ("float", "120", "How long a runner that may start again waits for the provider."),
    "use_pod_defaults": ("boolean", "True", "Take the pod operator's arguments from default_args too."),
    "result_wrapper": ("boolean", "True", "Start commands under the runner, or a wrapper for large results."),
    "result_image": ("string", "", "An image with busybox, for a sidecar that sends a large result."),
    "log_streams": ("integer", "0", "The most logs that one process streams. 0 is half its open-file limit."),
    "settle_seconds": ("float", "15", "The least time that a task stays deferred, before Airflow 3.4."),
    "cleanup_seconds": ("float", "30", "How often a triggerer looks for jobs of ended tasks. 0 is never."),
    "record_usage": ("boolean", "True", "Leave a record of each try, for usage and the Volcano page."),
    "log_limit_mib": ("float", "1024", "The most pod output that one job may add to its task's log."),
}

_ADDED_IN = dict.fromkeys(("accelerators", "replace_pod_seconds", "runner_wait_seconds"), "0.2.0")
_MODULES = {
    "operators": ("job", "pod_group", "queue", "ray", "sweep", "train"),
    "sensors": ("job",),
    "hooks": ("volcano",),
    "triggers": ("job", "named_job"),
}


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "airflow-provider-volcano",
        "name": "Volcano",
        "description": "Run gang-scheduled Volcano jobs on Kubernetes.",
        "versions": [VERSION, "0.1.0"],
        "integrations": [
            {"integration-name": "Volcano", "external-doc-url": "https://volcano.sh/", "tags": ["software"]}
        ],
        **{
            package: [
                {
                    "integration-name": "Volcano",
                    "python-modules": [f"airflow_volcano.{package}.{module}" for module in modules],
                }
            ]
            for package, modules in _MODULES.items()
        },
        "connection-types": [
            {
                "connection-type": "volcano",
                "hook-class-name": "airflow_volcano.hooks.volcano.VolcanoHook",
                "hook-name": "Volcano",
                "conn-fields": {
                    name: {
                        "label": label,
                        "description": text,
                        "schema": {
                            "type": [kind, "null"],
                            **({"format": "password"} if name == PASTED_KUBECONFIG else {}),
                        },
                    }
                    for name, (label, kind, text) in CONNECTION_FIELDS.items()
                },
                "ui-field-behaviour": {
                    # Airflow 3.3.2's Test button sends a missing port as 0, which counts as changing it.
                    "hidden-fields": [name for name in FIELD_BEHAVIOUR["hidden_fields"] if name != "port"],
                    "relabeling": {"port": "Port (enter 0)"},
                    "placeholders": {"port": "Not used, but Airflow's Test button needs a 0 here"},
                },
            }
        ],
        "extra-links": ["airflow_volcano.ui.dashboard.DashboardLink"],
        "plugins": [{"name": "volcano", "plugin-class": "airflow_volcano.ui.plugin.VolcanoPlugin"}],
        "task-decorators": [
            {"name": "volcano", "class-name": "airflow_volcano.decorators.volcano.volcano_task"}
        ],
        "config": {
            "volcano": {
                "description": "Settings of the Volcano provider.",
                "options": {
                    name: {
                        "description": text,
                        "type": kind,
                        "default": default,
                        "example": None,
                        "version_added": _ADDED_IN.get(name, "0.1.0"),
                    }
                    for name, (kind, default, text) in SETTINGS.items()
                },
            }
        },
    }
