"""SQL's operators and functions. Each takes the settings and typed expressions, and gives one."""
