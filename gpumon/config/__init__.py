"""Arguments, the environment and .env become one frozen Settings."""
