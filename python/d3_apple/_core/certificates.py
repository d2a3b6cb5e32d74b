"""Whom to believe over TLS: the usual authorities, or the one certificate that a URL names."""

import hashlib
import os
import socket
import ssl
from functools import cache
from typing import Any

import httpx

from .errors import MediaError
from .urls import Address


class CertificateError(MediaError):
    """`fingerprint` is that of the certificate shown, if it could be read."""

    def __init__(self, cause: str, fingerprint: str = "SHA256_FINGERPRINT") -> None:
        super().__init__(f"{cause}; to trust it, end the URL with #certificate={fingerprint}")
        self.cause, self.fingerprint = cause, fingerprint


class Trust(ssl.SSLContext):
    """Checks each connection before a byte is sent. It holds no authority, so is cheap to make.

    A camera signs its own certificate, for a name that is not its address and often with a clock
    that was never set. So a fingerprint is all that is asked of the host that it was given for.
    """

    def __new__(cls, address: Address) -> "Trust":
        return super().__new__(cls, ssl.PROTOCOL_TLS_CLIENT)

    def __init__(self, address: Address) -> None:
        self._host = httpx.URL(address.url).raw_host.decode()
        self._fingerprint = address.fingerprint

    def wrap_socket(  # type: ignore[override]
        self, sock: socket.socket, *, server_hostname: str
    ) -> ssl.SSLSocket:
        if self._fingerprint and server_hostname == self._host:
            secured, shown = _handshake(sock, server_hostname)
            if shown != self._fingerprint:
                secured.close()
                raise CertificateError("its certificate is not the one that you trust", shown)
            return secured
        peer, timeout = sock.getpeername()[:2], sock.gettimeout()
        try:
            return _authorities().wrap_socket(sock, server_hostname=server_hostname)
        except ssl.SSLCertVerificationError as error:
            cause = f"its certificate is not trusted ({error.verify_message.rstrip('.')})"
        if server_hostname != self._host:
            raise MediaError(f"it leads to another server, and {cause}")
        try:  # A handshake that fails keeps no certificate to show.
            secured, shown = _handshake(socket.create_connection(peer, timeout), server_hostname)
        except OSError:  # The peer is a proxy.
            raise CertificateError(cause) from None
        secured.close()
        raise CertificateError(cause, shown)

    def wrap_bio(self, *arguments: Any, **options: Any) -> ssl.SSLObject:
        """For TLS inside a proxy's own TLS, where only the authorities count."""
        return _authorities().wrap_bio(*arguments, **options)


def _handshake(sock: socket.socket, host: str) -> tuple[ssl.SSLSocket, str]:
    """A connection that nothing vouches for yet, and its certificate's fingerprint."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    secured = context.wrap_socket(sock, server_hostname=host)
    return secured, hashlib.sha256(secured.getpeercert(binary_form=True) or b"").hexdigest()


@cache
def _authorities() -> ssl.SSLContext:
    """Those that the environment names, or else certifi's and the system's."""
    context = httpx.create_ssl_context()
    if not os.environ.keys() & {"SSL_CERT_FILE", "SSL_CERT_DIR"}:
        context.load_default_certs()
    return context
