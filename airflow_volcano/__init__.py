"""Run gang-scheduled Volcano jobs from Apache Airflow."""
