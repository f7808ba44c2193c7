"""The boosting libraries' trees as tables that Java walks."""
