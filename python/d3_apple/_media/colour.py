"""Bringing a picture's colours into sRGB, which is what the model was shown."""

import io
import warnings
from contextlib import suppress

import numpy as np
from PIL import Image, ImageCms

from .._core.errors import D3Warning

# HEIC may name its colours by the code points of ITU-T H.273 in place of a profile.
_DISPLAY_P3 = 12
_HDR_CURVES = (16, 18)
_P3_TO_SRGB = np.array(
    [[1.22494, -0.22494, 0], [-0.04206, 1.04206, 0], [-0.01964, -0.07864, 1.09827]], np.float32
)
_STRIP_ROWS = 256


def in_srgb(image: Image.Image) -> Image.Image:
    """An 8-bit picture with its colour space applied; `image` itself if that changes nothing."""
    # A grey profile only bends the tone curve, and is left alone.
    if image.mode not in ("RGB", "RGBA", "P", "CMYK"):
        return image
    if profile := image.info.get("icc_profile"):
        return _from_profile(image, profile)
    codes = image.info.get("nclx_profile") or {}
    if codes.get("transfer_characteristics") in _HDR_CURVES:
        warnings.warn(
            "an HDR picture could not be converted, so the model sees washed-out colours; "
            "export it as SDR",
            D3Warning,
            stacklevel=2,
        )
    elif codes.get("color_primaries") == _DISPLAY_P3 and image.mode in ("RGB", "RGBA"):
        return _from_display_p3(image)
    return image


def _from_profile(image: Image.Image, profile: bytes) -> Image.Image:
    # A damaged profile, or one for another colour space, is ignored as viewers ignore it.
    with suppress(ImageCms.PyCMSError, OSError, TypeError, ValueError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "srgb" in (source.profile.profile_description or "").lower():
            return image
        mode = "RGBA" if image.has_transparency_data else "RGB"
        colours = image if image.mode in (mode, "CMYK") else image.convert(mode)
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(colours, source, srgb, outputMode=mode) or image
    return image


def _from_display_p3(image: Image.Image) -> Image.Image:
    levels = np.linspace(0, 1, 256, dtype=np.float32)
    to_light = np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
    pixels = np.array(image)
    for top in range(0, image.height, _STRIP_ROWS):  # A whole photo in floats would take gigabytes.
        strip = pixels[top : top + _STRIP_ROWS, :, :3]
        light = (to_light[strip] @ _P3_TO_SRGB.T).clip(0, 1)
        coded = np.where(light <= 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)
        strip[:] = np.rint(coded * 255)
    return Image.fromarray(pixels)
