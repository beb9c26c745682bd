"""Sensors: wait for jobs that someone else submitted."""
