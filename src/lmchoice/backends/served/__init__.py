"""Models behind a server: hosted services, and servers that users run themselves."""
