"""How models score frames: compiled into Java, or in batches in the executors' Python."""
