"""Operators: arguments in, engine called, outcome mapped to Airflow."""
