"""Short configs in YAML's flow style, so that a case states only what matters to it."""

from reconciler.model.config.validate import read_queues


def partition(keys):
    return f"partitions: [{{name: default, {keys}}}]"


def tree(queues="", root='submitacl: "*"', rules=""):
    return partition(
        f"placementrules: [{rules}], queues: [{{name: root, queues: [{queues}], {root}}}]"
    )


def queue(keys):
    return tree(f"{{name: a, {keys}}}")


def load(text):
    report = read_queues(text)
    assert report.errors == ()
    return report.partition


def errors(text):
    report = read_queues(text)
    assert report.partition is None
    return "\n".join(map(str, report.errors))


def warnings(text):
    report = read_queues(text)
    assert report.errors == ()
    return "\n".join(map(str, report.warnings))
