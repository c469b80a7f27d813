from reconciler.state.journal import Journal


def restart(world, site):
    """A new process lists everything, leads, and serves the same port."""
    world.restart()
    site.replica.cache, site.replica.leading = world.cache, world.board
    site.journal = Journal(site.replica, lambda: world.now)
    for each in world.cache.pods.values():
        world.cache.on_pod(None, each, world.cache.apps.of_pod[each.uid])
    world.advance(1)
