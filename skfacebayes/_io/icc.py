"""Removing everything but colorimetry from an ICC profile (ICC.1:2022, section 7)."""

import struct

_HEADER_SIZE = 128
_TAG_ENTRY = struct.Struct(">4sII")  # signature, offset, size
# Version, class, colour spaces; file signature; rendering intent and illuminant.
_PRESERVED_HEADER_FIELDS = slice(8, 24), slice(36, 40), slice(64, 80)
_CREATION_DATE = struct.pack(">6H", 2000, 1, 1, 0, 0, 0)
_COLORIMETRIC_TAGS = frozenset(
    b"rXYZ gXYZ bXYZ rTRC gTRC bTRC kTRC wtpt bkpt lumi chad chrm cicp "
    b"A2B0 A2B1 A2B2 B2A0 B2A1 B2A2 D2B0 D2B1 D2B2 D2B3 B2D0 B2D1 B2D2 B2D3".split()
)
# The required text tags get this constant, in the tag types of each major version.
_TEXT = "Colour profile"
_ASCII_TEXT = _TEXT.encode() + b"\0"
_VERSION_2_TEXT_TAGS = {
    b"desc": struct.pack(">4s4xI", b"desc", len(_ASCII_TEXT)) + _ASCII_TEXT + bytes(78),
    b"cprt": b"text" + bytes(5),
}
_VERSION_4_TEXT_TAGS = dict.fromkeys(
    (b"desc", b"cprt"),
    struct.pack(">4s4xII4sII", b"mluc", 1, 12, b"enUS", 2 * len(_TEXT), 28)
    + _TEXT.encode("utf-16-be"),
)


def _read_colorimetric_tags(profile: bytes) -> dict[bytes, bytes]:
    (tag_count,) = struct.unpack_from(">I", profile, _HEADER_SIZE)
    table = profile[_HEADER_SIZE + 4 :][: tag_count * _TAG_ENTRY.size]
    extents = {
        signature: slice(offset, offset + size)
        for signature, offset, size in _TAG_ENTRY.iter_unpack(table)
        if signature in _COLORIMETRIC_TAGS
    }
    return {signature: profile[extent] for signature, extent in extents.items()}


def sanitize_profile(profile: bytes) -> bytes | None:
    """Rebuild `profile` without its text, private tags, dates and device identifiers.

    Return None for a malformed profile, which viewers ignore.
    """
    try:
        tags = _read_colorimetric_tags(profile)
    except struct.error:
        return None
    if not tags or profile[36:40] != b"acsp":
        return None
    tags |= _VERSION_4_TEXT_TAGS if profile[8] >= 4 else _VERSION_2_TEXT_TAGS

    table, body = len(tags).to_bytes(4), b""
    body_offset = _HEADER_SIZE + len(table) + len(tags) * _TAG_ENTRY.size
    offsets: dict[bytes, int] = {}  # tags with equal data share it
    for signature, data in tags.items():
        if data not in offsets:
            offsets[data] = body_offset + len(body)
            body += data + bytes(-len(data) % 4)
        table += _TAG_ENTRY.pack(signature, offsets[data], len(data))

    header = bytearray(_HEADER_SIZE)
    header[:4] = (body_offset + len(body)).to_bytes(4)
    header[24:36] = _CREATION_DATE
    for field in _PRESERVED_HEADER_FIELDS:
        header[field] = profile[field]
    return bytes(header) + table + body
