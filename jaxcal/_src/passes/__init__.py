"""Reads of the predictions, a tile of rows at a time, from the first check on."""
