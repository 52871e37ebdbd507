"""Compare numbers printed as text, in tables or among words."""
