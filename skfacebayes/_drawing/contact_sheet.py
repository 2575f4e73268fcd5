"""Contact sheets: a grid of tiles, each of which shows a box in its context."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_TILE_SIZE, _LINE_HEIGHT, _TITLE_HEIGHT, _PADDING = 128, 14, 32, 6  # in pixels
_TILE_HEIGHT = _TILE_SIZE + 2 * _LINE_HEIGHT  # including the caption
_COLUMN_COUNT = 10
_CONTEXT_RATIO = 2  # of the side of a tile's region to the longer side of its box


def _convert_to_rgb(pixels: np.ndarray) -> Image.Image:
    """Drop any alpha channel, and rescale any dtype but uint8 to the full range."""
    channels = np.atleast_3d(pixels)
    colours = channels[..., :3] if channels.shape[2] > 2 else channels[..., 0]
    if colours.dtype != np.uint8:
        finite = colours[np.isfinite(colours)].astype(float)
        limits = (finite.min(), finite.max()) if finite.size else (0, 1)
        colours = np.nan_to_num(np.interp(colours, limits, (0, 255))).astype(np.uint8)
    return Image.fromarray(colours).convert("RGB")


def draw_tile(
    pixels: np.ndarray,
    box: Sequence[float],
    colour: str,
    other_boxes: np.ndarray,
    caption: Sequence[str],
) -> Image.Image:
    """Draw `box` in `colour` and `other_boxes` in green, above two caption lines."""
    start, end = np.reshape(box, (2, 2))
    side = _CONTEXT_RATIO * max(end - start)
    origin, scale = (start + end - side) / 2, _TILE_SIZE / side

    def map_to_tile(corners: np.ndarray) -> list[int]:
        points = np.rint((corners.reshape(2, 2) - origin) * scale)[:, ::-1]
        return points.clip(-_TILE_SIZE, 2 * _TILE_SIZE).astype(int).ravel().tolist()

    thumbnail = Image.new("RGB", (_TILE_SIZE, _TILE_SIZE), "grey")
    region = np.rint([origin, origin + side]).clip(0, pixels.shape[:2]).astype(int)
    left, top, right, bottom = map_to_tile(region)
    if right > left and bottom > top:
        crop = _convert_to_rgb(pixels[slice(*region[:, 0]), slice(*region[:, 1])])
        thumbnail.paste(crop.resize((right - left, bottom - top)), (left, top))
    draw = ImageDraw.Draw(thumbnail)
    for other_box in other_boxes:
        draw.rectangle(map_to_tile(other_box), outline="lime")
    draw.rectangle(map_to_tile(np.array(box)), outline=colour, width=2)

    tile = Image.new("RGB", (_TILE_SIZE, _TILE_HEIGHT), "white")
    tile.paste(thumbnail)
    draw, font = ImageDraw.Draw(tile), ImageFont.load_default(_LINE_HEIGHT - 3)
    for index, text in enumerate(caption):
        line = "".join(c if c.isprintable() else "?" for c in text)
        # A long line is right-aligned, because file names differ most at the end.
        x = min(0, _TILE_SIZE - draw.textlength(line, font))
        draw.text((x, _TILE_SIZE + index * _LINE_HEIGHT), line, "black", font)
    return tile


def make_contact_sheet(sections: dict[str, list[Image.Image]]) -> Image.Image:
    """Arrange each list of tiles in a grid below its title."""
    cell_width, cell_height = _TILE_SIZE + _PADDING, _TILE_HEIGHT + _PADDING
    section_heights = [
        _TITLE_HEIGHT + math.ceil(len(tiles) / _COLUMN_COUNT) * cell_height
        for tiles in sections.values()
    ]
    size = _PADDING + _COLUMN_COUNT * cell_width, sum(section_heights)
    sheet = Image.new("RGB", size, "white")
    draw, font, top = ImageDraw.Draw(sheet), ImageFont.load_default(18), 0
    for (title, tiles), height in zip(sections.items(), section_heights, strict=True):
        draw.text((_PADDING, top + _PADDING), title, "black", font)
        for index, tile in enumerate(tiles):
            row, col = divmod(index, _COLUMN_COUNT)
            y = top + _TITLE_HEIGHT + row * cell_height
            sheet.paste(tile, (_PADDING + col * cell_width, y))
        top += height
    return sheet
