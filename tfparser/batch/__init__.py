"""Runs one model on many files, on local threads or on a Ray cluster."""
