"""One job's timeline, the findings in it, and the verdict."""
