import base64
import io
import struct
import sys

import numpy as np
import pytest
from PIL import Image, ImageCms

from d3_apple._core.errors import D3Warning, MediaError
from d3_apple._media.image_files import read_colour_codes
from d3_apple._media.pixels import to_rgb
from support.media import (
    BLUE,
    MEDIA,
    QUARTERS,
    RED,
    animation,
    corners,
    distance,
    encoded,
    noise,
    quarters,
    read_image,
    with_codes,
)

# How a camera stores the upright image under each orientation tag.
STORED = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}
# sRGB's (200, 40, 40), written in Display P3.
P3_RED = (184, 57, 50)


def tagged(orientation, kind="JPEG"):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(Image.fromarray(STORED[orientation](np.asarray(quarters()))), kind, exif=exif)


def is_upright(pixels, levels=3):
    return pixels.shape == (224, 352, 3) and distance(corners(pixels), QUARTERS) <= levels


def display_p3_profile():
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    for tag, colorant in {
        b"rXYZ": (0.51512, 0.24120, -0.00105),
        b"gXYZ": (0.29198, 0.69225, 0.04189),
        b"bXYZ": (0.15710, 0.06657, 0.78407),
    }.items():
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(v * 65536) for v in colorant))
    return bytes(profile).replace("sRGB".encode("utf-16-be"), "D-P3".encode("utf-16-be"))


def heic(colour, **settings):
    file = io.BytesIO()
    image = pytest.importorskip("pillow_heif").from_pillow(Image.new("RGB", (64, 64), colour))
    image.save(file, quality=95, **settings)
    return file.getvalue()


@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_is_upright_by_every_route(orientation, tmp_path):
    data = tagged(orientation)
    path = tmp_path / "misnamed.png"
    path.write_bytes(data)
    expected = read_image(data)
    assert is_upright(expected)
    url = "data:image/png;base64," + base64.b64encode(data).decode()
    for route in (path, str(path), bytearray(data), url, Image.open(io.BytesIO(data))):
        assert np.array_equal(read_image(route), expected)


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "TIFF", "AVIF"])
def test_other_formats_are_turned_once(kind):
    assert is_upright(read_image(tagged(6, kind)), levels=5)


@pytest.mark.parametrize("kind", ["GIF", "BMP", "JPEG2000", "PPM"])
def test_other_formats_are_read(kind):
    assert is_upright(read_image(encoded(quarters(), kind)), levels=0)


@pytest.mark.parametrize("mode", ["CMYK", "P", "YCbCr", "RGBA", "RGBX"])
def test_colour_modes(mode):
    image = quarters().quantize() if mode == "P" else quarters().convert(mode)
    assert is_upright(read_image(image))
    assert is_upright(read_image(encoded(image, "JPEG" if mode == "CMYK" else "TIFF")))


@pytest.mark.parametrize(("mode", "value", "level"), [("L", 90, 90), ("1", 1, 255), ("F", 0.2, 51)])
def test_grey_modes(mode, value, level):
    assert (read_image(encoded(Image.new(mode, (8, 8), value), "TIFF")) == level).all()


@pytest.mark.parametrize("kind", ["MPO", "TIFF"])
def test_the_first_of_several_images_is_read(kind):
    data = encoded(quarters(), kind, save_all=True, append_images=[quarters().rotate(180)])
    assert is_upright(read_image(data))


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP"])
def test_an_animation_given_as_an_image_says_so(kind):
    data = animation(kind, [RED, BLUE], 500)
    with pytest.warns(D3Warning, match=r"^images\[0\]: .*first frame; pass it as a video"):
        assert tuple(read_image(data)[0, 0]) == RED
    (chosen := Image.open(io.BytesIO(data))).seek(1)
    assert tuple(read_image(chosen)[0, 0]) == BLUE


def test_transparency_lies_on_white():
    with Image.open(MEDIA / "al.png") as image:
        palette = Image.fromarray(np.asarray(image)[:, :, 3] // 255).convert("P")
        palette.putpalette([0] * 6)
        routes = [image.convert("LA"), np.asarray(image), encoded(palette, transparency=0)]
    for route in (MEDIA / "al.png", *routes):
        pixels = read_image(route)
        assert (pixels[0, 0] == 255).all() and (pixels[128, 128] == 0).all()
    assert tuple(read_image(Image.new("RGBA", (8, 8), (255, 0, 0, 128)))[0, 0]) == (255, 127, 127)


def test_sixteen_bit_grey_stays_a_ramp():
    ramp = np.tile(np.arange(256, dtype=np.uint16) * 257, (256, 1))
    image = Image.fromarray(ramp)
    for route in (ramp, ramp.astype(">u2"), encoded(image), encoded(image, "PPM")):
        assert np.array_equal(read_image(route)[0, :, 1], np.arange(256))
    assert abs(read_image(MEDIA / "g16.png").mean() - 127.5) < 1


def test_display_p3_becomes_srgb():
    data = encoded(Image.new("RGB", (8, 8), P3_RED), icc_profile=display_p3_profile())
    for route in (data, Image.open(io.BytesIO(data))):
        assert distance(read_image(route)[0, 0], QUARTERS[0]) <= 2


def test_display_p3_in_heic_becomes_srgb():
    for settings in ({"icc_profile": display_p3_profile()}, {"color_primaries": 12}):
        assert distance(read_image(heic(P3_RED, **settings))[0, 0], QUARTERS[0]) <= 3


def test_display_p3_named_by_code_points_becomes_srgb():
    data = with_codes(Image.new("RGB", (8, 8), P3_RED), 12, 13)
    assert distance(read_image(data)[0, 0], RED) <= 2


# sRGB's red and near white, with SDR's white at 203 nits, as BT.2100 codes them in 8 bits.
HDR = {
    16: {(220, 30, 30): (127, 81, 63), (235, 235, 235): (143, 143, 143)},
    18: {(220, 30, 30): (165, 65, 39), (235, 235, 235): (184, 184, 184)},
}


@pytest.mark.parametrize("transfer", HDR)
def test_hdr_becomes_sdr_by_every_route(transfer, tmp_path):
    for shown, coded in HDR[transfer].items():
        image, path = Image.new("RGB", (8, 8), coded), tmp_path / "hdr.png"
        path.write_bytes(data := with_codes(image, 9, transfer))
        with Image.open(path) as loaded:
            loaded.load()
        unread = Image.open(io.BytesIO(data))
        profile = display_p3_profile() + b"cicp\0\0\0\0" + bytes([9, transfer, 0, 1])
        for route in (data, path, loaded, unread, unread, encoded(image, icc_profile=profile)):
            assert distance(read_image(route)[0, 0], shown) <= 4
        assert distance(to_rgb(Image.open(io.BytesIO(data)))[0, 0], shown) <= 4
        assert tuple(read_image(data, like_upstream=True)[0, 0]) == coded
        photo = heic(coded, color_primaries=9, transfer_characteristics=transfer)
        assert distance(read_image(photo)[0, 0], shown) <= 12  # The curve magnifies HEVC's loss.


def test_hdr_avif_becomes_sdr():
    red, _, blue, grey = corners(read_image(MEDIA / "pq.avif"))
    assert distance([red, blue, grey], [RED, BLUE, QUARTERS[3]]) <= 5


def test_codes_that_are_not_the_primary_items_are_ignored():
    data = bytearray((MEDIA / "pq.avif").read_bytes())
    assert read_colour_codes(io.BytesIO(data)) == (9, 16)
    data[data.index(b"pitm") + 9] += 1
    assert read_colour_codes(io.BytesIO(data)) is None


def test_highlights_keep_their_order_below_white():
    greys = [Image.new("L", (8, 8), level) for level in (148, 166, 192)]  # 200, 400 and 1,000 nits
    levels = [read_image(with_codes(grey, 9, 16))[0, 0, 0] for grey in greys]
    assert 240 < levels[0] < levels[1] < levels[2] < 255


@pytest.mark.parametrize(
    "settings", [{}, {"progressive": True}, {"restart_marker_blocks": 1}], ids=str
)
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(settings):
    data = encoded(Image.fromarray(noise(64, 64, 3)), "JPEG", **settings)
    for cut in (data[:-1], data[:-2], Image.open(io.BytesIO(data[:-2]))):
        assert np.array_equal(read_image(cut), read_image(data))
    at_a_restart = data.rindex(b"\xff\xd3") if "restart_marker_blocks" in settings else -40
    for end in (at_a_restart, -100, len(data) // 2):
        with pytest.raises(MediaError, match="damaged"):
            read_image(data[:end])


@pytest.mark.parametrize("tags", [{50706: b"\1\4\0\0"}, {254: 1, 330: 8}], ids=["DNG", "NEF"])
def test_a_raw_files_thumbnail_is_not_taken_for_the_photo(tags):
    data = encoded(Image.new("RGB", (20, 16), RED), "TIFF", tiffinfo=tags)
    for read in (read_image, lambda data: to_rgb(Image.open(io.BytesIO(data)))):
        with pytest.raises(MediaError, match=r"raw file.*export it as JPEG"):
            read(data)
    assert tuple(read_image(data, like_upstream=True)[0, 0]) == RED


def test_an_avif_with_a_repeated_box_says_to_save_it_again():
    data = bytearray((MEDIA / "pq.avif").read_bytes())
    start = data.index(b"ipma") - 4
    box = data[start : start + int.from_bytes(data[start : start + 4])]
    data[start:start] = box
    for at in (data.index(b"meta") - 4, data.index(b"iprp") - 4):
        data[at : at + 4] = (int.from_bytes(data[at : at + 4]) + len(box)).to_bytes(4)
    with pytest.raises(MediaError, match=r"two ipma boxes.*save it again"):
        read_image(data)


def test_damaged_metadata_does_not_lose_the_image():
    data = encoded(quarters(), icc_profile=b"not a profile", exif=b"Exif\0\0nonsense")
    assert is_upright(read_image(data), levels=0)


def test_heic_is_turned_once():
    pytest.importorskip("pillow_heif")
    expected = np.rot90(read_image(quarters()), -1)
    for name in ("e6.heic", "e6.jpg"):
        pixels = read_image((MEDIA / name).read_bytes())
        assert pixels.shape == expected.shape and distance(corners(pixels), corners(expected)) <= 3


def test_heic_without_the_extra_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(MediaError, match=r"images\[0\] \(e6.heic\): .*d3-apple\[heic\]"):
        read_image(MEDIA / "e6.heic")


def test_a_48_megapixel_photo():
    photo = encoded(quarters().resize((8064, 6048), Image.Resampling.NEAREST), "JPEG")
    pixels = read_image(photo)
    assert pixels.shape == (1088, 1472, 3) and distance(corners(pixels), QUARTERS) <= 3


def test_like_upstream_reads_the_stored_values():
    assert read_image(tagged(6), like_upstream=True).shape == (352, 224, 3)
    assert (read_image(MEDIA / "al.png", like_upstream=True) == 0).all()
    assert read_image(MEDIA / "g16.png", like_upstream=True).mean() > 250
    wide = encoded(Image.new("RGB", (8, 8), P3_RED), icc_profile=display_p3_profile())
    assert tuple(read_image(wide, like_upstream=True)[0, 0]) == P3_RED


def test_ordinary_images_are_the_same_like_upstream():
    image = Image.fromarray(noise(90, 120, 3))
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    opaque, grey = image.convert("RGBA"), image.convert("L")
    for value in (image, opaque, grey, encoded(image, "JPEG", icc_profile=srgb), noise(9, 9, 3)):
        assert np.array_equal(read_image(value), read_image(value, like_upstream=True))


@pytest.mark.parametrize(
    "convert",
    [
        lambda pixels: pixels / 255,
        lambda pixels: (pixels / 255).astype(np.float16),
        lambda pixels: pixels.astype(np.float32),
        lambda pixels: pixels.astype(np.int64),
        lambda pixels: pixels.transpose(2, 0, 1),
        lambda pixels: pixels.transpose(2, 0, 1)[None] / 255,
        np.asfortranarray,
    ],
)
def test_arrays_with_a_plain_meaning_are_converted(convert):
    pixels = noise(256, 256, 3)
    assert np.array_equal(read_image(convert(pixels)), pixels)


def test_grey_arrays_are_converted():
    grey = noise(256, 256)
    for array in (grey, grey[:, :, None], grey[None]):
        assert np.array_equal(read_image(array), np.dstack([grey] * 3))
    assert np.array_equal(read_image(grey > 99)[:, :, 0], 255 * (grey > 99))


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (np.linspace(-1, 1, 64).reshape(8, 8), "from -1 to 1, so their scale is unclear"),
        (np.linspace(0, 2.6, 64).reshape(8, 8), "scale is unclear"),
        (np.full((8, 8), 1000), "scale is unclear"),
        (np.full((8, 8), np.nan), "NaN"),
        (np.zeros((8, 8, 2), np.uint8), r"shape \(8, 8, 2\)"),
        (np.zeros((2, 8, 8, 3), np.uint8), "not one image"),
        (np.zeros((0, 8, 3), np.uint8), "no pixels"),
        (np.zeros((8, 8), complex), "complex128"),
        (None, "not NoneType"),
        (b"", "empty"),
        (b"\0\0\0\x18ftypcrx ", "raw file"),
        (b"<html>Not found</html>", "not a JPEG"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n", "not a JPEG"),
        (MEDIA / "one.mp4", "pass it as a video"),
        ((MEDIA / "q.png").read_bytes()[:300], "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_image_is_refused_with_the_reason(value, reason):
    with pytest.raises(MediaError, match=reason):
        read_image(value)


def test_the_callers_image_is_neither_changed_nor_kept():
    array = noise(256, 256, 3)
    image = Image.fromarray(array)
    kept = [read_image(array), read_image(image), to_rgb(array), to_rgb(image)]
    assert np.array_equal(image, array)
    array[:] = 0
    image.paste("black", (0, 0, 256, 256))
    assert all(np.array_equal(pixels, noise(256, 256, 3)) for pixels in kept)


def test_a_path_taken_from_a_numpy_array_is_a_path():
    [path] = np.array([str(MEDIA / "q.png")])
    assert np.array_equal(read_image(path), read_image(MEDIA / "q.png"))


def test_an_image_whose_file_was_closed_says_so():
    with Image.open(MEDIA / "q.png") as unread, Image.open(MEDIA / "q.png") as loaded:
        loaded.load()
    with pytest.raises(MediaError, match="closed before its pixels were read"):
        read_image(unread)
    assert np.array_equal(read_image(loaded), read_image(MEDIA / "q.png"))
