"""What a camera asks of its callers, and shows them: a login and a certificate."""

import hashlib
import secrets
import ssl
import tempfile
from base64 import b64encode
from datetime import datetime
from pathlib import Path
from urllib.request import parse_http_list, parse_keqv_list

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Guard:
    """Admits "admin". Each scheme is "Basic" or a Digest algorithm. It counts wrong `tries`."""

    def __init__(self, *schemes, password="hunter2", status=401):
        self.schemes, self.password, self.status = schemes, password, status
        self.nonce, self.tries = secrets.token_hex(8), 0

    @property
    def offers(self):
        digest = f'Digest realm="lens", qop="auth", nonce="{self.nonce}", algorithm='
        offers = ['Basic realm="lens"' if one == "Basic" else digest + one for one in self.schemes]
        return offers if self.status == 401 else []

    def admits(self, method, target, signature):
        if not signature:
            return False
        scheme, _, proof = signature.partition(" ")
        if scheme == "Basic":
            right = b64encode(f"admin:{self.password}".encode()).decode()
            is_right = scheme in self.schemes and proof == right
        else:
            is_right = self._is_right(method, target, parse_keqv_list(parse_http_list(proof)))
        self.tries += not is_right
        return is_right

    def _is_right(self, method, target, fields):
        def hashed(text):
            return {"MD5": hashlib.md5, "SHA-256": hashlib.sha256}[fields["algorithm"]](
                text.encode()
            ).hexdigest()

        secret, request = hashed(f"admin:lens:{self.password}"), hashed(f"{method}:{target}")
        right = hashed(f"{secret}:{self.nonce}:{fields['nc']}:{fields['cnonce']}:auth:{request}")
        return fields["algorithm"] in self.schemes and fields["response"] == right


def write_certificate(path, names=(), years=(1970, 1980)):
    """Write a key and its self-signed certificate, and give the fingerprint.

    By default it is as bad as a camera's: long expired, and for no address.
    """
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=IP camera")
    dates = [datetime(year, 1, 1) for year in years]
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates)
    if names:
        draft = draft.add_extension(x509.SubjectAlternativeName(names), critical=False)
    certificate, pem = draft.sign(key, hashes.SHA256()), serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.write_bytes(private + certificate.public_bytes(pem))
    return certificate.fingerprint(hashes.SHA256()).hex()


def serve_tls(server, path=None):
    """Make a server speak TLS, with the certificate at `path` or a camera's own."""
    context, fingerprint = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), None
    with tempfile.TemporaryDirectory() as folder:
        if path is None:
            fingerprint = write_certificate(path := Path(folder, "camera.pem"))
        context.load_cert_chain(path)
    accept = server.socket.accept

    def get_request():
        connection, caller = accept()
        return context.wrap_socket(connection, server_side=True), caller

    server.get_request = get_request
    return fingerprint
