"""Runs a broker, and gives every client library the same interface."""
