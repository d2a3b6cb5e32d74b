"""Opening and decoding an image file through Pillow, and what Pillow does not pass on."""

import io
import os
import re
import struct
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice, takewhile
from pathlib import Path
from typing import BinaryIO, cast

from PIL import ExifTags, Image, ImageFile, JpegImagePlugin

from .._core.cores import fork_safe_lock
from .._core.errors import D3Error, D3Warning, MediaError
from .._core.limits import Limits, over_limit
from .boxes import DAMAGE, MOST_BOXES, Boxes, Span, chunks
from .sources import Source, open_source

# Only formats that Pillow decodes in this process: for EPS it would run Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "JPEG2000", "PPM")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
# Raw formats with a mark of their own: Canon's CR3, Fujifilm's, Olympus's and Panasonic's.
_RAW_START = re.compile(rb".{4}ftypcrx|FUJIFILMCCD|IIR[OS]|MMOR|IIU\0", re.DOTALL)
_RAW = "this is a camera's raw file, which is not developed here; export it as JPEG"
_JPEG_END = b"\xff\xd9"
# Data for a decoder that still wants some, whichever restart marker it is waiting for.
_JPEG_FILLER = b"".join(bytes(range(90, 154)) + bytes([0xFF, 0xD0 + n]) for n in range(8))

_pillow_limit = fork_safe_lock()

# glibc keeps freed blocks of up to 32 MiB for the thread that used them, so with Pillow's 16 MiB
# each of a server's threads would go on holding its largest image.
if sys.platform == "linux" and "PILLOW_BLOCK_SIZE" not in os.environ:
    Image.core.set_block_size(64 * 2**20)  # type: ignore[attr-defined]


@contextmanager
def open_still(source: Source, limits: Limits) -> Iterator[Image.Image]:
    """The image in a file, with its header read and its pixels not yet decoded."""
    with open_source(source) as file:
        with pillow_errors():
            try:
                with _pillow_allowing(limits.picture_pixels):
                    image = _identify(file)
            except Image.DecompressionBombError as error:
                found = f"the image has more than {2 * limits.picture_pixels:,} pixels"
                raise over_limit(limits, "picture_pixels", found) from error
            except SyntaxError as error:
                if _repeats_avif_table(file):
                    raise MediaError(
                        "an old encoder gave this AVIF file two ipma boxes, which Pillow refuses; "
                        "open it in an editor and save it again"
                    ) from error
                raise
        yield image


@contextmanager
def pillow_errors() -> Iterator[None]:
    try:
        yield
    except (D3Error, D3Warning, MemoryError):
        raise
    except Exception as error:  # Pillow's parsers raise a dozen types for damaged files.
        reason = str(error) or type(error).__name__
        raise MediaError(f"the image is damaged or cannot be decoded: {reason}") from error


def load(image: Image.Image) -> Image.Image:
    """Decode an image that has passed our own limit on pixels, whatever Pillow's says.

    The result is `image` itself, unless its file had to be mended.
    """
    note_colour_codes(image)
    try:
        # Of our formats, only TIFF looks at Pillow's limit as it loads.
        with _pillow_allowing(image.width * image.height if image.format == "TIFF" else 0):
            image.load()
    except OSError:
        if isinstance(image, JpegImagePlugin.JpegImageFile) and image.fp and not image.tell():
            image.fp.seek(0)
            if mended := _mended_jpeg(image.fp.read()):
                return mended
        raise
    return image


def note_colour_codes(image: Image.Image) -> None:
    """Put a PNG's or AVIF's code points in its `info`, where pillow-heif puts a HEIC's."""
    is_unknown = image.format in ("PNG", "AVIF") and "nclx_profile" not in image.info
    if not (is_unknown and isinstance(image, ImageFile.ImageFile)):
        return
    with suppress(OSError, ValueError), ExitStack() as cleanup:
        if image.tile and image.fp:
            file = cast(BinaryIO, image.fp)
            cleanup.callback(file.seek, file.tell())
        elif (path := Path(os.fsdecode(image.filename))).is_file():  # The caller has loaded it.
            file = cleanup.enter_context(path.open("rb"))
        else:
            return
        if codes := read_colour_codes(file):
            names = ("color_primaries", "transfer_characteristics")
            image.info["nclx_profile"] = dict(zip(names, codes, strict=True))


def read_colour_codes(file: BinaryIO) -> tuple[int, int] | None:
    """The code points of a PNG's or AVIF's primaries and transfer curve, if it states them."""
    with suppress(*DAMAGE):
        return _png_codes(file) or _avif_codes(file)
    return None


def refuse_raw(image: Image.Image) -> None:
    """Most raw formats are TIFF files, in which Pillow finds only the thumbnail."""
    tags, names = getattr(image, "tag_v2", {}), ExifTags.Base
    is_preview = tags.get(names.NewSubfileType) == 1 and names.SubIFDs in tags
    if is_preview or names.DNGVersion in tags:
        raise MediaError(_RAW)


@contextmanager
def _pillow_allowing(pixels: int) -> Iterator[None]:
    """Pillow's limit is a global, so one thread at a time raises it, and then puts it back."""
    with _pillow_limit:
        before = Image.MAX_IMAGE_PIXELS
        if before is not None and before < pixels:
            Image.MAX_IMAGE_PIXELS = pixels
            try:
                yield
            finally:
                Image.MAX_IMAGE_PIXELS = before
            return
    yield


def _identify(file: BinaryIO) -> ImageFile.ImageFile:
    # This is `Image.open` without its warning about size, where we have an error of our own.
    head = file.read(32)
    file.seek(0)
    if head[4:8] == b"ftyp" and head[8:12] in _HEIF_BRANDS and b"avif" not in head:
        return _open_heif(file)
    for register in (Image.preinit, Image.init):
        register()
        for name in _FORMATS:
            opener, accepts = Image.OPEN.get(name, (None, None))
            if opener and accepts and accepts(head) is True:
                return opener(file, "")
    if not head:
        raise MediaError("the file is empty")
    if _RAW_START.match(head):
        raise MediaError(_RAW)
    raise MediaError(
        "this is not a JPEG, PNG, WebP, HEIC, AVIF, GIF, TIFF, BMP, JPEG 2000 or PNM image; "
        "convert it to one, or pass it as a video if it is one"
    )


def _open_heif(file: BinaryIO) -> ImageFile.ImageFile:
    try:
        from pillow_heif import HeifImageFile
    except ImportError as error:
        raise MediaError(
            "reading HEIC needs the heic extra: pip install 'd3-apple[heic]'"
        ) from error
    opener: Callable[[BinaryIO], ImageFile.ImageFile] = HeifImageFile
    return opener(file)


def _mended_jpeg(content: bytes) -> Image.Image | None:
    """The image in a JPEG that lacks only its end marker.

    Given the marker, libjpeg would as quietly fill in lost rows. So filler is tried before it too,
    which changes the pixels only if some were still to come.
    """

    def decoded(filler: bytes) -> Image.Image:
        image = JpegImagePlugin.JpegImageFile(io.BytesIO(content.rstrip(b"\xff") + filler))
        image.load()
        return image

    checksum = zlib.crc32(decoded(_JPEG_FILLER + _JPEG_END).tobytes())
    image = decoded(_JPEG_END)
    return image if zlib.crc32(image.tobytes()) == checksum else None


def _png_codes(file: BinaryIO) -> tuple[int, int] | None:
    header = takewhile(lambda chunk: chunk[0] != b"IDAT", islice(chunks(file), MOST_BOXES))
    codes = dict(header).get(b"cICP")
    return (codes[0], codes[1]) if codes else None


def _avif_codes(file: BinaryIO) -> tuple[int, int] | None:
    """The primary item's. Others, such as a gain map, have their own."""
    boxes = Boxes(file)
    meta = _avif_meta(boxes)
    primary = int.from_bytes(boxes.read(meta, b"pitm")[4:])
    properties = boxes.within(boxes.find(meta, b"iprp", b"ipco"))
    table = boxes.read(meta, b"iprp", b"ipma")
    item_bytes, index_bytes = 4 if table[0] else 2, 2 if table[3] & 1 else 1
    rows = io.BytesIO(table[8:])
    while item := rows.read(item_bytes):
        for _ in range(rows.read(1)[0]):
            # Properties count from 1, under a top bit that marks the essential ones.
            index = int.from_bytes(rows.read(index_bytes)) % 2 ** (8 * index_bytes - 1)
            if index and int.from_bytes(item) == primary:
                kind, span = properties[index - 1]
                if kind == b"colr" and (colour := boxes.read(span)).startswith(b"nclx"):
                    return struct.unpack_from(">HH", colour, 4)
    return None


def _repeats_avif_table(file: BinaryIO) -> bool:
    with suppress(*DAMAGE):
        boxes = Boxes(file)
        kinds = [kind for kind, _ in boxes.within(boxes.find(_avif_meta(boxes), b"iprp"))]
        return kinds.count(b"ipma") > 1
    return False


def _avif_meta(boxes: Boxes) -> Span:
    start, end = boxes.find(boxes.whole, b"meta")
    return start + 4, end  # Its version and flags come first.
