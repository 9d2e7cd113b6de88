"""The service that a command starts on this host when no Temporal server is configured."""
