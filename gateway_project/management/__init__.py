"""The commands that run and maintain a deployment, and what they share."""
