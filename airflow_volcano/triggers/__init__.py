"""Triggers: the engine, run inside Airflow's triggerer."""
