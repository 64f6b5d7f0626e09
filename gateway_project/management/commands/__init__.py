"""One module for each command that runs or maintains a deployment."""
