"""Run a queued gather: fetch the commit, run the probes and publish the result."""
