"""What Airflow shows of a job: the Volcano tab, the dashboard link and metrics."""
