from playwright.async_api import expect

from tests.support.manifests import config_map

QUEUES = """\
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: default
          - name: ml
            resources:
              guaranteed: {vcore: 2}
              max: {vcore: 6, memory: 16Gi}
            queues:
              - name: vision
"""


def queue_config(cluster, text=QUEUES):
    data = {"queues.yaml": text}
    return config_map("yunikorn-configs", data, namespace=cluster.scheduler_namespace)


def link(scope, name):
    return scope.get_by_role("link", name=name, exact=True)


def region(page, name):
    return page.get_by_role("region", name=name)


def row(scope, text):
    return scope.get_by_role("row").filter(has_text=text)


def queue_row(page, name):
    return page.get_by_role("row").filter(has=link(page, name))


async def shows(scope, *texts):
    __tracebackhide__ = True
    for text in texts:
        await expect(scope).to_contain_text(text)


async def tab_to(page, target):
    for _ in range(100):
        if await target.evaluate("element => element === document.activeElement"):
            return
        await page.keyboard.press("Tab")
    raise AssertionError(f"The Tab key does not reach {target}")
