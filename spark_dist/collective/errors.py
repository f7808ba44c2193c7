class CollectiveError(RuntimeError):
    """A collective could not finish. The group is closed afterwards."""


class PeerLost(CollectiveError):
    """Another rank went away: usually the symptom of a failure there, not a cause."""


class CollectiveTimeout(CollectiveError):
    """Another rank stayed silent past the group's timeout."""


class CollectiveMismatch(CollectiveError):
    """Two ranks made different calls at the same point."""
