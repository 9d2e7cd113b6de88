"""What a command does itself, while the API cannot store the records that a service needs."""
