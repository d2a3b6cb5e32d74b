"""From images and videos as callers hold them to frame pairs as the model takes them."""

from .inputs import ImageInput, MediaOptions, Video, VideoInput
from .plan import MediaPlan, plan_media

__all__ = ["ImageInput", "MediaOptions", "MediaPlan", "Video", "VideoInput", "plan_media"]
