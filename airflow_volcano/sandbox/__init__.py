"""An embedded cluster for trying and testing DAGs."""
