"""A try inside Airflow."""
