import logging
import traceback

logger = logging.getLogger(__name__)


class GatherError(Exception):
    """Stops a gather. The message names the cause and is safe to show to users."""


class UnreadableFile(Exception):
    """A file cannot be used. The message completes a warning that starts with the file's path."""


def log_unexpected(subject: str, error: Exception) -> str:
    """Log the traceback and return a message, both without the error's text.

    That text may quote the repository, secrets included.
    """
    message = f"{subject} stopped with {type(error).__name__}."
    logger.error("%s\n%s", message, "".join(traceback.format_tb(error.__traceback__)))
    return message
