    use: lsl                # the one gaze stream and the ReadingEvents stream on this machine
    # gaze: Tobii           # a name or source id, where there are several
