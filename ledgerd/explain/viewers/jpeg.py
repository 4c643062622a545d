"""JPEG: its pixels, its Exif fields and its comment."""

import io

import numpy as np
from PIL import ExifTags, Image

from ledgerd.explain.viewers.plain import lines, show
from ledgerd.formats.sets import Limits


def view(data: bytes) -> object:
    with Image.open(io.BytesIO(data), formats=["JPEG"]) as image:
        Limits().check_size(4 * image.width * image.height, "its pixels take over {}")
        exif = image.getexif()
        tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
        notes = {k: lines(v) if isinstance(v, bytes) else v for k, v in image.info.items()}
        return {
            "exif": {ExifTags.TAGS.get(number, number): value for number, value in tags.items()},
            "notes": {key: value for key, value in notes.items() if key != "exif"},
            "quantization": {n: np.array(t) for n, t in getattr(image, "quantization", {}).items()},
            "pixels": np.asarray(image),
        }


if __name__ == "__main__":
    show(view)
