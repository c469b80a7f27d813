"""The dashboard: static files that read the REST API from the browser.

The files in `static/` are read when the daemon starts, and served as they are. They load nothing
from elsewhere, and need a browser from mid-2024 or later. Pages build elements with `h` from
`lib/dom.js`, which never parses a string as markup: the Content-Security-Policy forbids inline
scripts, inline styles and `innerHTML`. The address holds the page and its filters.

At 5,000 nodes, a refresh of the heat map transfers 14 KB and takes 80 to 140 ms of the main thread
in headless Chromium with no GPU, on a busy machine of two cores.

`tests/cluster/dashboard/` drives the pages in Chromium, from `PATH` or the variable `CHROMIUM`.
"""
