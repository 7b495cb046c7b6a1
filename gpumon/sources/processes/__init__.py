"""Who is behind a PID: its user, command, job, container and descendants."""
