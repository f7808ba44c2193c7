"""Java's `toString` of doubles and floats."""

import math

import numpy as np


def of_double(value: float) -> str:
    if math.isnan(value):
        return "NaN"
    if math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    if value == 0 or 1e-3 <= abs(value) < 1e7:
        return np.format_float_positional(value, trim="0")
    digits, exponent = np.format_float_scientific(value, trim="0").split("e")
    return f"{digits}E{int(exponent)}"


def of_float(value: float) -> str:
    return of_double(float(str(np.float32(value))))


def depends_on_release(value: float, is_float: bool) -> bool:
    """Before Java 19, such numbers may print with more digits than they need."""
    size, is_power_of_two = abs(value), abs(math.frexp(value)[0]) == 0.5
    is_large = (2**25 if is_float else 2**54) <= size < (1e27 if is_float else 1e26)
    is_tiny = 0 < size < (2**-126 if is_float else 2**-1022)
    return is_large or is_tiny or (is_power_of_two and not 2**-20 < size < 2**25)
