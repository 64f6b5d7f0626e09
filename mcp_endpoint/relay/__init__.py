"""Forward a call, and relay its questions, notifications and cancellation."""
