"""Random faults at random moments, on a live Airflow, judged from the cluster's side."""
