    use: mouse              # the pointer in the viewer stands in for a tracker; its readings are marked
