"""What we use of Airflow to tell whether a site has a `pod_mutation_hook`."""

from airflow import settings

from airflow_volcano.compat.policies import has_pod_mutation_hook


def test_the_policy_plugin_manager_still_lists_only_the_default_policy(monkeypatch):
    assert not has_pod_mutation_hook()
    monkeypatch.setattr(settings, "pod_mutation_hook", lambda pod: None)
    assert has_pod_mutation_hook()
