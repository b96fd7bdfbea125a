"""Runs ryarn beside its peers: `run` compares their speed, `agree` their answers."""
