import logging
import traceback

logger = logging.getLogger(__name__)


class GatherError(Exception):
    """A gather cannot go on. The message names the cause and is safe to show."""


class UnreadableFile(Exception):
    """One file cannot be used. The message follows the file's path in a warning."""


def log_unexpected(subject: str, error: Exception) -> str:
    """Log where it happened, and return a line to show. Its own text may quote the repository."""
    message = f"{subject} stopped with {type(error).__name__}."
    logger.error("%s\n%s", message, "".join(traceback.format_tb(error.__traceback__)))
    return message
