"""The feature stages that rearrange, expand or make vectors, and learn nothing."""
