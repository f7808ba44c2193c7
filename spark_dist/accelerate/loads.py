"""pyspark's readers under `install`. The rest of spark_dist is imported only at the first load."""

from collections.abc import Callable

from spark_dist.accelerate import mismatch


def _replacement(name: str) -> Callable[..., object]:
    def method(original: Callable[..., object], *args: object, **kwargs: object) -> object:
        try:
            from spark_dist.bridge.loading import readers
        except mismatch.ERRORS as error:
            mismatch.warn_unpatched(repr(error))
            return original(*args, **kwargs)
        return getattr(readers, name)(original, *args, **kwargs)

    return method


load = _replacement("load")
load_metadata = _replacement("load_metadata")
load_stages = _replacement("load_stages")
