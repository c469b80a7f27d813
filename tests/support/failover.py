"""Changes of leader on virtual time."""


def fail_over_to_one_that_watches(world, after):
    """The world's own standby reads its watch only when it leads."""
    world.resign()
    for _ in range(after * 10):
        world.advance(0.1)
        while world._watch(0):
            pass
    world.lead()
