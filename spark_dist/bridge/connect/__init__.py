"""Models over Spark Connect: written in MLlib's saved format, and loaded by the server."""
