"""Who was evicted, read from the history of a cluster or a World."""


def evicted(view):
    """Names, in order."""
    marked = {
        obj["metadata"]["uid"]: obj["metadata"]["name"]
        for kind, _, obj in view.history
        if kind == "Pod"
        and any(each["type"] == "DisruptionTarget" for each in obj["status"].get("conditions", ()))
    }
    return list(marked.values())
