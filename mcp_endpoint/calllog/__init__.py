"""The call log: its entries, batch writer, totals, queries, retention and metrics."""
