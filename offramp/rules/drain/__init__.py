"""Decisions about the pods and volumes on a node that is being drained."""
