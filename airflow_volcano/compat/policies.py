"""The site's cluster policies."""

from __future__ import annotations


def has_pod_mutation_hook() -> bool:
    """In `airflow_local_settings`, in a policy plugin, or put in the place of Airflow's own."""
    from airflow import policies, settings

    if settings.pod_mutation_hook.__module__ != settings.__name__:
        return True
    # Airflow 2 keeps the manager in a variable.
    find = getattr(settings, "get_policy_plugin_manager", None)
    manager = find() if find else vars(settings)["POLICY_PLUGIN_MANAGER"]
    return any(
        each.plugin is not policies.DefaultPolicy for each in manager.hook.pod_mutation_hook.get_hookimpls()
    )
