"""What the timeline calls the parts of each platform."""

from profnb.model.platforms import PLATFORMS

#: The section of the streams. Like a lane's `kind`, it is the same on all platforms until it is shown.
DEVICE_SECTION = "Ascend Hardware"
MARKERS = {"ascend": "MSTX", "cuda": "NVTX", "rocm": "ROCTX"}


def worded(text: str, platform: str) -> str:
    """Text with the platform's own word for each `{device}`, `{runtime}` and `{markers}`."""
    if text == DEVICE_SECTION and platform != "ascend":
        return PLATFORMS[platform].device
    return text.format(markers=MARKERS[platform], **PLATFORMS[platform]._asdict())
