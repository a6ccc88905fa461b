"""The one image loader: DICOM files and series, PNG and JPEG, found by image id.

Importing it is cheap: pydicom and Pillow load with the first image.
"""

from engine.images.folder import ImageFolder, open_image
from engine.images.image import Frame, Image, Window

__all__ = ["Frame", "Image", "ImageFolder", "Window", "open_image"]
