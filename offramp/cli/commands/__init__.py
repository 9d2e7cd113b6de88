"""Commands and flags. Each command imports its modules only when it runs, so help is quick."""
