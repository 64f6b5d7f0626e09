"""The parts of the suite `growth`: an installation of any size, and each interface's work on it."""
