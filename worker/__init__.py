"""The service process: Temporal workers, the controller and telemetry."""
