"""What the follower recognises on the screen right now."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from engine.app.doctor.finding import Finding
from engine.errors import UserError
from engine.screen import Screen
from engine.study.paths import create_study
from engine.study.private import images_folder
from nodes.follow.camera import Camera
from nodes.follow.library import Library
from nodes.follow.node import Follow
from nodes.follow.recogniser import Recogniser
from nodes.viewer.node import require_qt


def check_following(follow: Follow, screen: Screen | None, study: Path, images: Path | None) -> Iterator[Finding]:
    """The index that it makes is the one that a session uses."""
    try:
        if screen is None or images is None:
            raise UserError("The graph lacks `screen:` or `images:`. Fill them in.")
        with contextlib.closing(Camera(screen.size_px, follow.monitor)) as camera:
            require_qt()
            create_study(study)
            library = Library(study, images_folder(study, images) or images, lambda text: print(f"{'':11}{text}"))
            library.refresh(threads=os.cpu_count() or 1)
            frame = camera.look()
    except UserError as error:
        yield Finding.of(error)
        return
    yield Finding("ok", f"{library} can be recognised.")
    if not (sightings := Recogniser(library).look(frame)):
        fix = "Open one of them in the viewer, uncovered, and run this again. macOS must allow Screen Recording."
        yield Finding("note", "None of them is on the tracker's monitor now.", fix)
    for each in sightings:
        left, top, right, bottom = (round(side * screen.size_px[0] / frame.shape[1]) for side in each.region.viewport)
        slice = f", slice {each.slice + 1} of {each.image.n_slices}" * (each.image.n_slices > 1)
        place = f"{right - left}x{bottom - top} px at ({left}, {top})" + ", partly covered" * bool(each.region.covers)
        yield Finding("ok", f"On the screen now: {each.image.image_id}{slice}, {place}.")
