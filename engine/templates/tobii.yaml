    use: tobii              # needs one set-up step: `engine doctor` names it
