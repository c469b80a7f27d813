"""The webhooks' certificate, which is read again when its files change."""

import ssl
from pathlib import Path

import structlog

from reconciler.web.server import CannotListen

log = structlog.get_logger()


class Certificate:
    def __init__(self, folder: Path) -> None:
        self._files = folder / "tls.crt", folder / "tls.key"
        try:
            self._version = self._version_on_disk()
            self._current = self._load()
        except OSError as error:
            raise CannotListen(
                f"{folder} (RECONCILER_WEBHOOK_CERT_DIR) needs a certificate in tls.crt and its "
                f"unencrypted key in tls.key, both in PEM: {error}"
            ) from error
        self.context = self._current
        self.context.sni_callback = self._choose  # runs in each handshake, with or without a name

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        try:
            if (version := self._version_on_disk()) != self._version:
                self._version = version
                self._current = self._load()
                log.info("webhook certificate reloaded")
        except OSError as error:  # such as one file replaced, and the other not yet
            log.warning("the earlier webhook certificate stays in use", cause=str(error))
        connection.context = self._current

    def _version_on_disk(self) -> list[bytes]:
        return [file.read_bytes() for file in self._files]

    def _load(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(*self._files, password="")  # never prompt for one
        return context
