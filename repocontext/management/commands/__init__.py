"""One module for each repo command."""
