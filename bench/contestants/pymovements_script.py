"""A CSV of samples to fixations, as pymovements' tutorials do it. Usage: pymovements_script.py CSV HZ"""

import sys

import pymovements as pm

experiment = pm.Experiment(1024, 768, 38, 30, 67, origin="upper left", sampling_rate=int(sys.argv[2]))
gaze = pm.gaze.from_csv(sys.argv[1], experiment, time_column="t_s", time_unit="s", pixel_columns=["x_px", "y_px"])
gaze.pix2deg()
gaze.pos2vel()
gaze.detect("ivt")
print(len(gaze.events.frame), "fixations")
