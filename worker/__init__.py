"""The Offramp service: Temporal workers, controllers and telemetry."""
