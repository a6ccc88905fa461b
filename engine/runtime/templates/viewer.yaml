
  viewer:                   # shows the images; closing it ends the session
    process: viewer
    # monitor: 2            # from 1, left to right; default: the one with the screen's resolution
    # reader: R01           # default: the viewer asks
    # drift_every: 25       # images between drift checks; default: only on request
