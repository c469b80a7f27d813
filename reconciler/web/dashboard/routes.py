"""The dashboard's files. They contain no data about the cluster, so they need no token."""

from hashlib import sha256
from pathlib import Path

from aiohttp import web

_FOLDER = Path(__file__).with_name("static")
_PAGE = _FOLDER / "index.html"
# Browsers refuse a module of the wrong type, and `mimetypes` differs from one host to the next.
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    # Always revalidated, so that an upgrade never mixes old modules with new.
    "Cache-Control": "no-cache",
}


def dashboard_routes() -> list[web.RouteDef]:
    """Return a route for the page at /, and one for each of its files under /static/."""
    return [_route(file) for file in sorted(_FOLDER.rglob("*")) if file.suffix in _TYPES]


def _route(file: Path) -> web.RouteDef:
    body = file.read_bytes()
    version = sha256(body).hexdigest()[:16]
    headers = _HEADERS | {"ETag": f'"{version}"'}

    async def serve(request: web.Request) -> web.Response:
        if any(tag.value == version for tag in request.if_none_match or ()):
            return web.Response(status=304, headers=headers)
        return web.Response(
            body=body, content_type=_TYPES[file.suffix], charset="utf-8", headers=headers
        )

    path = "/" if file == _PAGE else f"/static/{file.relative_to(_FOLDER).as_posix()}"
    return web.get(path, serve)
