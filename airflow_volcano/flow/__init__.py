"""A JobFlow as a task group. Only `group`, `tasks` and `progress` know Airflow."""
