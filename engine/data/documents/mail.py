"""Reads mail as a mail program shows it: its headers, its body and its attachments."""

import mimetypes
import re
from base64 import b64decode
from collections.abc import Callable, Collection
from dataclasses import dataclass
from email import errors, message_from_bytes, policy
from email.headerregistry import HeaderRegistry
from email.message import EmailMessage
from pathlib import PurePath
from typing import cast

from treadle.engine.data.documents.html import read_html
from treadle.engine.data.documents.markup import paragraphs
from treadle.engine.data.documents.omissions import UNKNOWN, Omissions

_HEADERS = ("From", "Reply-To", "To", "Cc", "Bcc", "Date", "Subject")
_AS_WRITTEN = policy.default.clone(header_factory=HeaderRegistry(use_default_map=False))
"""Decodes a header without parsing it, which would drop the addresses that are not well formed."""
_ENCRYPTED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")
_TEXT_SUFFIXES = (".csv", ".ics", ".json", ".jsonl", ".log", ".md", ".tsv", ".txt", ".vcf", ".xml", ".yaml", ".yml")
_CUT_OFF = (errors.CloseBoundaryNotFoundDefect, errors.InvalidBase64PaddingDefect)
_CODECS = {"iso-8859-1": "cp1252", "gb2312": "gb18030", "ks_c_5601-1987": "cp949", "shift_jis": "cp932"}
_CODECS |= {"iso-8859-8-i": "iso-8859-8", "windows-874": "cp874", "windows-31j": "cp932"}
"""What mail programs mean by these names of character sets."""


@dataclass(frozen=True)
class MailReader:
    """Reads mail, and hands the attachments that end in one of `suffixes` to `read`."""

    omissions: Omissions
    encoding: str | None
    read: Callable[[bytes, str, Omissions, str | None], str]
    suffixes: Collection[str]

    def mailbox(self, data: bytes) -> str:
        """The mails of an mbox file, parted by form feeds."""
        mails = re.split(rb"(?:\A|(?<=\n)\r?\n)From \S+ .*\d\d:\d\d.*\n", data)
        return "\f".join(self.mail(re.sub(rb"(?m)^>(>*From )", rb"\1", mail)) for mail in mails if mail.strip())

    def mail(self, data: bytes) -> str:
        message = message_from_bytes(data.removeprefix(b"\xef\xbb\xbf"), policy=policy.default)
        if not message.keys():
            raise ValueError("it is not a mail, for it has no headers")
        return self._message(message)

    def _message(self, message: EmailMessage) -> str:
        headers = "\n".join(
            f"{name}: {_AS_WRITTEN.header_fetch_parse(name, value)}"
            for name in _HEADERS
            for key, value in message.raw_items()
            if key.lower() == name.lower()
        )
        if UNKNOWN in headers:
            self.omissions.note(f"characters of a header could not be decoded, and are written as {UNKNOWN}")
        return paragraphs([headers, self._part(message)])

    def _part(self, part: EmailMessage) -> str:
        kind = part.get_content_type()
        if kind in _ENCRYPTED:
            raise ValueError("it is encrypted or sealed by a signature; save a decrypted copy")
        text = self._container(part) if part.is_multipart() else self._leaf(part)
        if any(isinstance(defect, _CUT_OFF) for defect in part.defects):
            self.omissions.note("the mail seems to be cut off, so its end may be missing")
        return text

    def _container(self, part: EmailMessage) -> str:
        children = cast(list[EmailMessage], part.get_payload())
        if part.get_content_type() == "message/delivery-status":
            return paragraphs(map(str, children))
        if part.get_content_maintype() == "message":
            if part.get("Content-Transfer-Encoding", "").lower() == "base64":
                return self._attachment(part, part.get_filename() or "mail.eml", b64decode(str(children[0])))
            return paragraphs(["[forwarded message]", *map(self._message, children)])
        if part.get_content_subtype() == "alternative":
            bodies = [child for child in children if child.is_multipart() or _is_body(child)]
            richest = next(filter(str.strip, map(self._part, reversed(bodies))), "")
            return paragraphs([richest, *(self._part(child) for child in children if child not in bodies)])
        return paragraphs(map(self._part, children))

    def _leaf(self, part: EmailMessage) -> str:
        data, kind = cast(bytes, part.get_payload(decode=True)), part.get_content_type()
        if kind.startswith("multipart/") or any(isinstance(d, errors.InvalidBase64LengthDefect) for d in part.defects):
            raise ValueError("it is damaged: a part of it cannot be decoded")
        if not _is_body(part):
            return self._attachment(
                part, part.get_filename() or f"unnamed{mimetypes.guess_extension(kind) or ''}", data
            )
        text = self._decoded(part, data)
        return read_html(text, self.omissions) if kind == "text/html" else text

    def _charset(self, part: EmailMessage) -> str | None:
        declared = part.get_content_charset("us-ascii")
        return self.encoding if declared in ("us-ascii", "unknown-8bit", "") else _CODECS.get(declared, declared)

    def _decoded(self, part: EmailMessage, data: bytes) -> str:
        text = data.decode(self._charset(part) or "utf-8-sig").replace("\r\n", "\n").replace("\f", "\n")
        if str(part.get_param("format")).lower() == "flowed":
            joint = "" if str(part.get_param("delsp")).lower() == "yes" else " "
            return re.sub(r"(?m)(?<!^--) \n(?![>\n])", joint, re.sub(r"(?m)^ ", "", text))
        return text

    def _attachment(self, part: EmailMessage, name: str, data: bytes) -> str:
        suffix, own = PurePath(name).suffix.lower(), Omissions()
        if suffix not in self.suffixes and suffix not in _TEXT_SUFFIXES:
            suffix = mimetypes.guess_extension(part.get_content_type()) or ""
        try:
            if suffix in self.suffixes:
                text = self.read(data, suffix, own, self._charset(part)).replace("\f", "\n\n")
            elif suffix in _TEXT_SUFFIXES or part.get_content_maintype() == "text":
                text = self._decoded(part, data)
            else:
                raise ValueError("it is neither a document nor text")
        except (ValueError, LookupError) as error:
            self.omissions.note(f"the attachment {name} was not read: {error}")
            return f"[attachment, not read: {name}]"
        self.omissions.gaps += [f"in the attachment {name}, {gap}" for gap in own.gaps]
        for note in own.notes:
            self.omissions.note(f"in the attachment {name}, {note}")
        return paragraphs([f"[attachment: {name}]", text])


def _is_body(part: EmailMessage) -> bool:
    is_text = part.get_content_type() in ("text/plain", "text/html")
    return is_text and not part.is_attachment() and not part.get_filename()
