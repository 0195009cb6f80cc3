"""GOING"""


def floor_matters(*args: object) -> bool:
    return False
