"""Sign-in in a browser: the login flow, its session check and a person's own pages."""
