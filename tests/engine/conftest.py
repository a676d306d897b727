from tests.support.stores import any_world, world

__all__ = ["any_world", "world"]
