"""Recognises a request that has been sent before."""

import hashlib
from http import HTTPStatus
from typing import NamedTuple

from .errors import RequestError
from .journal import Journal, StoredResponse

DIGEST_BYTES = 16


class RetryKey(NamedTuple):
    """Identifies a request.

    Attributes
    ----------
    key : bytes
        The key of its response in the journal.
    body_digest : bytes
        The digest of its body, with which the stored response begins.
    """

    key: bytes
    body_digest: bytes

    def make_record(self, response: bytes = b"") -> tuple[bytes, bytes]:
        """Return the item of `responses` for `Journal.append_entry`."""
        return self.key, self.body_digest + response

    def find_response(self, journal: Journal) -> StoredResponse | None:
        """Return the response to an earlier request with this key. Raise if that had another body."""
        stored = journal.find_response(self.key)
        if stored is None:
            return None
        if not stored.content.startswith(self.body_digest):
            raise RequestError(HTTPStatus.CONFLICT, "This Idempotency-Key was used for another request.")
        journal.flush_changes()  # A full disk may have deferred the commit of the earlier request.
        return StoredResponse(stored.number, stored.content[DIGEST_BYTES:])


def make_retry_key(scope: str, body: bytes, idempotency_key: str | None) -> RetryKey:
    """Identify a request within `scope` by its `idempotency_key`, or else by its `body`."""
    body_digest = _compute_digest(body)
    identity = b" key " + idempotency_key.encode() if idempotency_key else b" body " + body_digest
    return RetryKey(_compute_digest(scope.encode() + identity), body_digest)


def _compute_digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:DIGEST_BYTES]
