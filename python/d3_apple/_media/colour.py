"""From an image's colour space, named by a profile or by ITU-T H.273's code points, to sRGB."""

import io
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageCms

from .._core.jobs import check_wanted
from .._core.types import Floats

_PQ, _HLG = 16, 18
# From linear light in other primaries, by their code: BT.2020 and Display P3.
_TO_SRGB = {
    9: [[1.66049, -0.58764, -0.07285], [-0.12455, 1.1329, -0.00835], [-0.01815, -0.10058, 1.11873]],
    12: [[1.22494, -0.22494, 0], [-0.04206, 1.04206, 0], [-0.01964, -0.07864, 1.09827]],
}
_PROFILE_CODES = re.compile(rb"cicp\0{4}(.)([\x10\x12])", re.DOTALL)  # an HDR profile's own tag
_BT2020_LUMINANCE = np.array([0.2627, 0.678, 0.0593], np.float32)
_WHITE_NITS = 203  # where ITU-R BT.2408 puts SDR's white
_KNEE = 0.85  # Brighter light is squeezed into what is left below white.
_STRIP_PIXELS = 2**20


class Codes(NamedTuple):
    primaries: int = 1
    transfer: int = 13

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (_PQ, _HLG)


def codes_of(info: Mapping[Any, Any]) -> Codes:
    """The code points in a PIL image's `info`, or sRGB's."""
    profile = info.get("icc_profile")
    if isinstance(profile, bytes) and (tag := _PROFILE_CODES.search(profile)):
        return Codes(ord(tag[1]), ord(tag[2]))
    stated = info.get("nclx_profile") or {}
    return Codes(stated.get("color_primaries", 1), stated.get("transfer_characteristics", 13))


def in_srgb(image: Image.Image, info: Mapping[Any, Any]) -> Image.Image:
    """An 8-bit image with `info`'s colour space applied; itself if that changes nothing."""
    codes = codes_of(info)
    if codes.is_hdr:
        return _from_codes(image, codes)
    # A grey profile only bends the tone curve, and is left alone.
    if image.mode not in ("RGB", "RGBA", "P", "CMYK"):
        return image
    if profile := info.get("icc_profile"):
        return _from_profile(image, profile)
    return _from_codes(image, codes) if codes.primaries in _TO_SRGB else image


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


def _from_codes(image: Image.Image, codes: Codes) -> Image.Image:
    to_light = _light_of_levels(codes.transfer)
    matrix = np.array(_TO_SRGB.get(codes.primaries, np.eye(3)), np.float32).T
    result = Image.new("RGBA" if image.has_transparency_data else "RGB", image.size)
    rows = _STRIP_PIXELS // image.width + 1  # A whole photo in floats would take gigabytes.
    for top in range(0, image.height, rows):
        check_wanted()
        box = (0, top, image.width, min(top + rows, image.height))
        strip = np.array(image.crop(box).convert(result.mode))
        light = to_light[strip[:, :, :3]]
        if codes.transfer == _HLG:  # It records the scene, which a 1,000-nit display bends so.
            light *= (light @ _BT2020_LUMINANCE)[:, :, None] ** 0.2 * (1000 / _WHITE_NITS)
        light = light @ matrix
        light = (_roll_off(light) if codes.is_hdr else light).clip(0, 1)
        coded = np.where(light <= 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)
        strip[:, :, :3] = np.rint(coded * 255)
        result.paste(Image.fromarray(strip), box)
    return result


def _light_of_levels(transfer: int) -> Floats:
    """The linear light of each 8-bit level. The HDR curves are those of ITU-R BT.2100."""
    level = np.linspace(0, 1, 256, dtype=np.float32)
    if transfer == _PQ:
        root = level ** (1 / 78.84375)
        share = ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610)
        light = share * (10_000 / _WHITE_NITS)
    elif transfer == _HLG:
        bright = (np.exp((level - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = np.where(level <= 0.5, level**2 / 3, bright)
    else:
        light = np.where(level <= 0.04045, level / 12.92, ((level + 0.055) / 1.055) ** 2.4)
    return np.asarray(light, np.float32)


def _roll_off(light: Floats) -> Floats:
    """Dim highlights smoothly, all channels alike, so that they keep their detail and hue."""
    peak = light.max(axis=2, keepdims=True).clip(_KNEE)
    excess = (peak - _KNEE) / (1 - _KNEE)
    return np.asarray(light * (_KNEE + (1 - _KNEE) * excess / (1 + excess)) / peak, np.float32)
