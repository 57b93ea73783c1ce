"""What the app keeps, in SQLite or PostgreSQL. Each function takes an open transaction."""
