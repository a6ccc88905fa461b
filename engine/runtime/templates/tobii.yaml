    use: tobii              # needs `engine setup-tobii` once
    # tracker: SERIAL       # a serial number or address from `engine doctor`, where there are several
    # rate_hz: 60           # default: as the tracker is set
