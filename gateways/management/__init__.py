"""The base class of all commands, and the commands of this app."""
