"""Processes and their supervision, devices, a vLLM server, variables, and the log that processes share."""
