"""Settings, secrets and errors."""
