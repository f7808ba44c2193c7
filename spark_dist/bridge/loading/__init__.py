"""Loads what MLlib saved on the driver, without Spark jobs. MLlib loads whatever this does not."""
