"""Writes results to files, and summarizes them for the terminal."""
