"""The queue tree of one partition: each queue's keys, and its fit with those above and below."""

from dataclasses import dataclass

from reconciler.model.config.access import QueueLimits, check_limits_above, read_acl, read_limits
from reconciler.model.config.amounts import (
    Amounts,
    as_resources,
    check_within,
    read_amounts,
    summed,
    tightest,
)
from reconciler.model.config.findings import Findings, quote
from reconciler.model.config.properties import inherited, read_properties
from reconciler.model.config.schema import Section, child_path
from reconciler.model.config.tree import (
    MAX_QUEUE_DEPTH,
    QUEUE_NAME,
    QUEUE_NAME_RULE,
    ROOT,
    ChildTemplate,
    Properties,
    QueueSpec,
)


@dataclass(frozen=True, slots=True)
class _Above:
    """What a queue's ancestors hand down to it."""

    spec: QueueSpec | None
    properties: Properties
    max: Amounts  # the tightest on the path
    limits: tuple[QueueLimits, ...]  # nearest first


class QueueTreeChecker:
    def __init__(self, partition: Section, findings: Findings) -> None:
        self.specs: dict[str, QueueSpec] = {}
        self.sections: dict[str, Section] = {}
        self._findings = findings
        self._read(self._root(partition), ROOT, _Above(None, Properties(), {}, ()))

    def _root(self, partition: Section) -> Section:
        error, tops = self._findings.error, partition.sections("queues")
        if "queues" not in partition.lines:
            error(partition.line, "", "the partition has no queues; give at least `- name: root`")
        root = Section(partition.at("queues"))
        if len(tops) == 1 and tops[0].get("name", "").lower() == ROOT:
            root.update(tops[0])
            root.line, root.lines = tops[0].line, tops[0].lines
        else:
            root.update(name=ROOT, queues=tops)
            for top in tops:
                if top.get("name", "").lower() == ROOT:
                    message = "root has siblings, so it becomes root.root; check the indentation"
                    self._findings.warn(top.line, ROOT, message)
        if root["name"] != ROOT:
            error(root.at("name"), ROOT, f"write {quote(root['name'])} in lower case: root")
        resources = root.section("resources")
        for key in resources:
            message = f"root cannot have resources.{key}: it is as large as the cluster"
            error(resources.at(key), ROOT, message)
        root.pop("resources", None)
        if limits := partition.sections("limits"):
            if root.sections("limits") not in ([], limits):
                message = "limits differ from the partition's; keep one list, or make them equal"
                error(root.at("limits"), ROOT, message)
            else:
                root["limits"] = limits
        return root

    def _read(self, queue: Section, path: str, above: _Above) -> Amounts:
        """Read a queue and all below it, and return what it takes of its parent's guarantee."""
        findings = self._findings
        maximum, guaranteed = self._resources(queue, path, "resources")
        limits = read_limits(queue, maximum, path, findings)
        check_within(guaranteed, "guaranteed", maximum, "the max", path, findings)
        check_within(maximum, "max", above.max, "the max", path, findings)
        check_limits_above(limits, above.limits, findings)
        if above.spec and above.spec.max_applications:
            self._check_applications(queue, path, above.spec)

        leaf = path != ROOT and not queue.get("parent") and not queue.get("queues")
        written = queue.section("properties")
        self.sections[path] = queue
        spec = self.specs[path] = QueueSpec(
            path=path,
            parent=above.spec.path if above.spec else None,
            leaf=leaf,
            max=as_resources(maximum),
            guaranteed=_without_zeros(guaranteed),
            max_applications=queue.get("maxapplications", 0),
            properties=read_properties(written, above.properties, path, findings),
            user_limits={name: each.limit for name, each in limits["user"].items()},
            group_limits={name: each.limit for name, each in limits["group"].items()},
            submit_acl=read_acl(queue, "submitacl", path, findings),
            admin_acl=read_acl(queue, "adminacl", path, findings),
            template=self._template(queue, path, leaf, above),
            raw_properties=dict(written),
        )
        if "fairshare.weight" in written and not (above.spec and above.spec.properties.half_life):
            message = (
                "property fairshare.weight has no effect: its parent has no fairshare.half-life"
            )
            findings.warn(written.at("fairshare.weight"), path, message)
        if leaf:
            return guaranteed

        ceiling = tightest(above.max, maximum)
        here = _Above(spec, inherited(spec.properties), ceiling, (limits, *above.limits))
        children = summed(self._read(child, at, here) for at, child in self._children(queue, path))
        subject = "the sum of its children's guaranteed"
        check_within(children, subject, guaranteed, "the guarantee", path, findings)
        check_within(children, subject, ceiling, "the max", path, findings)
        return guaranteed or children

    def _children(self, queue: Section, path: str) -> list[tuple[str, Section]]:
        error, children = self._findings.error, queue.sections("queues")
        if children and path.count(".") + 1 >= MAX_QUEUE_DEPTH:
            error(queue.at("queues"), path, f"queues are nested over {MAX_QUEUE_DEPTH} levels deep")
            return []
        taken = set()
        found = []
        for child in children:
            name, line = child.get("name", ""), child.at("name")
            at = child_path(path, name)
            if not QUEUE_NAME.fullmatch(name):
                if "name" not in child.rejected:
                    error(line, at, f"name {quote(name)} must be {QUEUE_NAME_RULE}")
            elif at in taken:
                error(line, at, f"name {quote(name)} is taken by a sibling; case does not count")
            taken.add(at)
            found.append((at, child))
        return found

    def _resources(self, owner: Section, path: str, field: str) -> tuple[Amounts, Amounts]:
        written, findings = owner.section("resources"), self._findings
        maximum = read_amounts(written.section("max"), path, f"{field}.max", findings)
        if maximum and not any(amount.value for amount in maximum.values()):
            message = f"{field}.max is all zeros, which forbids those types; YuniKorn ignored it"
            findings.warn(written.at("max"), path, message)
        guaranteed = written.section("guaranteed")
        return maximum, read_amounts(guaranteed, path, f"{field}.guaranteed", findings)

    def _check_applications(self, queue: Section, path: str, parent: QueueSpec) -> None:
        count, most = queue.get("maxapplications", 0), parent.max_applications
        if not 0 < count <= most and "maxapplications" not in queue.rejected:
            self._findings.error(
                queue.at("maxapplications"),
                path,
                f"maxapplications is {count or 'unlimited'}, "
                f"but {parent.path} allows only 1 to {most}",
            )

    def _template(
        self, queue: Section, path: str, leaf: bool, above: _Above
    ) -> ChildTemplate | None:
        written = queue.section("childtemplate")
        if leaf:
            if written:
                message = "childtemplate has no effect on a leaf; is `parent: true` missing?"
                self._findings.warn(written.line, path, message)
            return None
        maximum, guaranteed = self._resources(written, path, "childtemplate.resources")
        properties = written.section("properties")
        template = ChildTemplate(
            max=as_resources(maximum),
            guaranteed=_without_zeros(guaranteed),
            max_applications=written.get("maxapplications", 0),
            properties=read_properties(properties, Properties(), path, self._findings),
            raw_properties=dict(properties),
        )
        if template != ChildTemplate():
            return template
        return above.spec.template if above.spec else None


def _without_zeros(amounts: Amounts) -> dict[str, int]:
    return {name: value for name, value in as_resources(amounts).items() if value}
