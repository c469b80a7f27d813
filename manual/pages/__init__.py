"""One module for each generated page. Its `blocks` yields the page's Markdown."""
