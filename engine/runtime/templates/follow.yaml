
  follow:                   # recognises the images in whatever viewer is on the tracker's monitor
    process: follow
    # reader: R01           # a code, not a name. Without one, all readings count as one reader's
    # monitor: 2            # from the left; needed only if several have the tracker's resolution
