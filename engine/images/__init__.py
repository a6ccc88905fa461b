"""The one image loader: DICOM files and series, NIfTI, PNG and JPEG, found by image id.

Importing it is cheap: the decoders load with the first image.
"""

from engine.images.folder import ImageFolder
from engine.images.image import Frame, Image, Window
from engine.images.opening import open_image

__all__ = ["Frame", "Image", "ImageFolder", "Window", "open_image"]
