"""Reading and writing image and video files."""

# FFmpeg's muxer for each supported suffix.
VIDEO_MUXERS = {
    ".mp4": "mp4",
    ".m4v": "mp4",
    ".mov": "mov",
    ".mkv": "matroska",
    ".webm": "webm",
    ".avi": "avi",
    ".mts": "mpegts",
    ".m2ts": "mpegts",
}
VIDEO_SUFFIXES = frozenset(VIDEO_MUXERS)
