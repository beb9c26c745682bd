"""All that the provider keeps in Airflow's database: views, usage records and the tasks' claims."""
