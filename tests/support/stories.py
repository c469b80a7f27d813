"""The history of a cluster on virtual time, as its ConfigMaps have it."""

import base64
import gzip
import json

from reconciler.kube.kinds import CONFIG_MAPS
from reconciler.sandbox.objects import name_of


def parts(world):
    return [each for each in world.all(CONFIG_MAPS) if "-history-" in name_of(each)]


def lines_of(part):
    return gzip.decompress(base64.b64decode(part["binaryData"]["jobs.jsonl.gz"])).splitlines()


def stored_stories(world):
    """The newest version of each, read as docs/reference/stored.md describes it."""
    records = [json.loads(line) for part in parts(world) for line in lines_of(part)[1:]]
    records.sort(key=lambda each: each["revision"])
    return list({(each["namespace"], each["uid"]): each for each in records}.values())


def story_of(world, name):
    (story,) = (each for each in stored_stories(world) if each["name"] == name)
    return story
