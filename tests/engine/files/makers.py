"""One simulated scanpath, written in every format, and a reader that checks the contract of all of them.

Column names and the forms of rows are those of real files.
"""

import gzip
import json
import re
import struct
from types import SimpleNamespace

import numpy as np

from engine.events import parse
from engine.files import open_recording
from engine.messages import Event, Fault, Gaze, Look
from engine.screen import Screen

SCREEN = Screen((1920, 1080), (528, 297), 650)

# 0.6 s at 100 Hz: two fixations, with one lost sample in the first.
T_S = 5 + np.arange(60) / 100
XY_PX = np.repeat([[480.0, 270.0], [1440.0, 810.0]], 30, axis=0)
XY_PX[10] = np.nan
ROWS = [(t, x, y, not np.isnan(x)) for t, (x, y) in zip(T_S.tolist(), XY_PX.tolist(), strict=True)]


def read(path, screen=SCREEN, time_unit=None, **options):
    recording = open_recording(path, screen, time_unit, **options)
    messages = list(recording.messages)
    gaze = [m for m in messages if isinstance(m, Gaze)]
    looks = [m for m in messages if isinstance(m, Look)]
    arrays = [a for m in gaze for a in (m.t_s, m.eyes_px)] + [a for m in looks for a in (m.x, m.y, m.duration_s)]
    assert all(len(a) and a.dtype == np.float64 and a.flags.c_contiguous and a.flags.writeable for a in arrays)
    assert 0 < recording.progress() <= 1
    events = [(m.t_s, json.loads(m.text) if m.text.endswith("}") else {}) for m in messages if type(m) is Event]
    return SimpleNamespace(
        **vars(recording) | {"messages": messages, "notes": " ".join(recording.notes)},
        looks=looks,
        flags=[m.flag for m in messages if isinstance(m, Fault)],
        events=events,
        images=[event for _, event in events if event.get("event") == "image_on"],
        t_s=np.concatenate([m.t_s for m in gaze]) if gaze else None,
        eyes_px=np.concatenate([m.eyes_px for m in gaze]) if gaze else None,
    )


def samples_per_reading(result):
    """[(image_id, samples)], after checking that events are valid and come before the gaze they govern."""
    latest_s, counts, shown = -np.inf, [], None
    for message in result.messages:
        if isinstance(message, Gaze):
            latest_s = max(latest_s, message.t_s.max())
            continue
        if isinstance(message, Fault):
            continue
        assert message.t_s > latest_s
        kind = type(event := parse(message.text)).__name__
        if kind == "ImageOn":
            shown = event.image_id, message.t_s
        elif kind == "ImageOff":
            counts.append((shown[0], int(((result.t_s >= shown[1]) & (result.t_s < message.t_s)).sum())))
    return counts


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text.encode(), mtime=0) if path.suffix == ".gz" else text.encode())
    return path


def table(path, header, rows, separator=","):
    lines = [header.split(","), *rows] if header else rows
    return write(path, "".join(separator.join(map(str, line)) + "\n" for line in lines))


def plain(folder):
    rows = [(t, x, y) if ok else (t, "", "") for t, x, y, ok in ROWS]
    return table(folder / "plain.csv", "t_s,x_px,y_px", rows)


def prolab(folder, units=True, media=lambda i: ("cxr.png", 420, 0, 1080, 1080, 2048, 2048), recordings=1):
    header = (
        "Recording timestamp [ms],Sensor,Participant name,Recording name,Recording resolution height [px],"
        "Recording resolution width [px],Eyetracker timestamp [μs],Gaze point left X [DACS px],"
        "Gaze point left Y [DACS px],Gaze point right X [DACS px],Gaze point right Y [DACS px],Validity left,"
        "Validity right,Eye position left Z [DACS mm],Gaze point left X [DACS mm],"
        "Gaze point left Y [DACS mm],"
        "Presented Media name,Presented Media position X [DACS px],Presented Media position Y [DACS px],"
        "Presented Media width [px],Presented Media height [px],Original Media width [px],"
        "Original Media height [px]"
    )
    if not units:  # older versions
        header = header.replace(" [DACS mm]", " (DACSmm)")
        for unit in ("ms", "px", "μs", "DACS px"):
            header = header.replace(f" [{unit}]", "")
    rows = []
    for recording in range(recordings):
        for i, (t, x, y, ok) in enumerate(ROWS):
            stamp, who = round(t * (1e3 if units else 1e6)), (f"P{recording}", f"R{recording}", 1080, 1920)
            mm = [f"{value:.2f}".replace(".", ",") for value in (600, x * 0.275, y * 0.275)]
            gaze = (x, y, x, y, "Valid", "Valid", *mm) if ok else (*[""] * 4, "Invalid", "Invalid", "", "", "")
            gaze = [round(cell) if isinstance(cell, float) else cell for cell in gaze]
            rows.append((stamp, "Eye Tracker", *who, round(t * 1e6) + 7_000_000, *gaze, *media(i)))
            if i % 7 == 0:
                rows.append((stamp, "Mouse", *who, *[""] * 10, *media(i)))
    return table(folder / "prolab.tsv", header, rows, "\t")


def studio2(folder, media=lambda i: ("cxr.png", 0, 1080, 1080, 420, 0)):
    """`All-Data.tsv`: a block of properties, event rows, a tab after every row, and codes for lost gaze."""
    head = (
        "System Properties:\nOperating System:\t Microsoft Windows NT 5.1\n\nData properties:\n\n"
        "Recording name:\t Rec 01\nRecording resolution:\t 1920 x 1080\n\nParticipant:\t P0\n"
        "Participant properties:\n\nFilter settings:\n\nEye: Average\nValidity: Normal\n\n"
    )
    eye = "GazePointX{0},GazePointY{0},CamX{0},CamY{0},Distance{0},Pupil{0},Validity{0}"
    header = (
        f"Timestamp,DateTimeStamp,Number,{eye.format('Left')},{eye.format('Right')},FixationIndex,GazePointX,"
        "GazePointY,Event,EventKey,Descriptor,StimuliName,StimuliID,MediaWidth,MediaHeight,MediaPosX,MediaPosY,"
        "MappedFixationPointX,MappedFixationPointY,FixationDuration,MicroSecondTimestamp,"
    )
    rows = [(0, *[""] * 19, "ImageStart", 8192, "cxr.png", *[""] * 9)]
    for i, (t, x, y, ok) in enumerate(ROWS):
        own = (x, y, 0.5, 0.5, 600, 3.5, 0) if ok else (-1920, -1080, -1, -1, -1, -1, 4)
        both = (x, y) if ok else (0, 0)
        rows.append(
            (
                round(t * 1e3),
                "09:00:00.000",
                i,
                *own,
                *own,
                "",
                *both,
                "",
                "",
                "",
                *media(i),
                "",
                "",
                "",
                round(t * 1e6),
                "",
            )
        )
    path = table(folder / "P0-All-Data.tsv", header, rows, "\t")
    return write(path, head + path.read_text())


STUDIO_3 = (
    "ExportDate,ParticipantName,RecordingName,RecordingResolution,MediaName,MediaPosX (ADCSpx),MediaPosY (ADCSpx),"
    "MediaWidth,MediaHeight,RecordingTimestamp,EyeTrackerTimestamp,MouseEvent,StudioEvent,StudioEventData,"
    "FixationIndex,GazeEventType,GazeEventDuration,FixationPointX (MCSpx),FixationPointY (MCSpx),"
    "GazePointLeftX (ADCSpx),GazePointLeftY (ADCSpx),GazePointRightX (ADCSpx),GazePointRightY (ADCSpx),"
    "GazePointX (ADCSpx),GazePointY (ADCSpx),GazePointX (MCSpx),GazePointY (MCSpx),GazePointLeftX (ADCSmm),"
    "GazePointLeftY (ADCSmm),EyePosLeftZ (ADCSmm),DistanceLeft,PupilLeft,PupilRight,ValidityLeft,ValidityRight,"
)


def studio3(folder, without="$^"):
    """`without` matches the columns that the user did not export."""

    def row(t, *cells):
        own = ("02.01.2027", "P0", "Rec 01", "1920 x 1080", "cxr.png", 420, 0, 1080, 1080, round(t * 1e3), *cells)
        return [*own, *[""] * (STUDIO_3.count(",") + 1 - len(own))]

    rows = [STUDIO_3.split(","), row(4.999, "", "", "ImageStart", "cxr.png")]
    for i, (t, x, y, ok) in enumerate(ROWS):
        stamp, first = 1_400_000_000_000_000 + round(t * 1e6), i < 30
        fixation = (1, "Fixation", 300, 60, 270) if first else (2, "Fixation", 300, 1020, 810)
        mm = [f"{value:.2f}".replace(".", ",") for value in (x * 0.275, (1080 - y) * 0.275, 600, 620, 3.5, 3.5)]
        gaze = (*map(round, [x, y] * 3), round(x - 420), round(y), *mm, 0, 0) if ok else (*[""] * 14, 4, 4)
        rows += [row(t, stamp, "", "", "", *fixation, *gaze), *[row(t, "", "Left", "", "", *fixation)] * (i == 20)]
    kept = [i for i, name in enumerate(rows[0]) if not re.search(without, name)]
    return table(folder / "studio3.tsv", "", [[cells[i] for i in kept] for cells in rows], "\t")


def smi(folder, messages=None, trial=lambda i: 1):
    """From the IDF Converter. `messages` are by the sample that they precede."""
    head = (
        "## [iView]\n## Version:\tIDF Converter 3.0.20\n## Sample Rate:\t100\n## [Run]\n## Subject:\tP0\n"
        "## [Calibration]\n## Calibration Area:\t1920\t1080\n## Calibration Point 0:\tPosition(448;512)\n"
        "## [Geometry]\n## Stimulus Dimension [mm]:\t528\t297\n## Head Distance [mm]:\t650\n"
        "## Format:\tLEFT, RAW, DIAMETER, CR, POR, QUALITY, TRIGGER, MSG, FRAMECOUNTER\n## \n"
    )
    header = (
        "Time,Type,Trial,L Raw X [px],L Raw Y [px],L Dia X [px],L Dia Y [px],L Mapped Diameter [mm],L POR X [px],"
        "L POR Y [px],Timing,L EPOS Z,Trigger,Frame,Aux1"
    )
    rows = []
    for i, (t, x, y, ok) in enumerate(ROWS):
        if text := ({0: "cxr.png"} if messages is None else messages).get(i):
            rows.append((round(t * 1e6) - 5, "MSG", trial(i), f"# Message: {text}"))
        seen = (137.48, 165.93, 19.5, 20.5, 3.5, x, y, 0, 600) if ok else ["0.00"] * 9
        rows.append((round(t * 1e6), "SMP", trial(i), *seen, 0, "", ""))
    path = table(folder / "P0 Samples.txt", header, rows, "\t")
    return write(path, head + path.read_text())


def begaze(folder):
    header = (
        "RecordingTime [ms],Time of Day [h:m:s:ms],Trial,Stimulus,Participant,Category Group,Category Right,"
        "Pupil Diameter Right [mm],Point of Regard Right X [px],Point of Regard Right Y [px],Eye Position Right Z [mm]"
    )
    own = "09:00:00:000", "Trial001", "cxr.png", "P0"
    rows = [(4999.0, *own, "Information", "Separator", *"----")]
    for t, x, y, ok in ROWS:
        rows.append(
            (round(t * 1e3, 3), *own, "Eye", *(("Fixation", 3.5, x, y, 600) if ok else ("Blink", "-", 0, 0, "-")))
        )
    return table(folder / "Raw Data.txt", header, rows, "\t")


def sample_report(folder):
    header = "RECORDING_SESSION_LABEL,TRIAL_INDEX,TIMESTAMP,RIGHT_GAZE_X,RIGHT_GAZE_Y,RIGHT_PUPIL_SIZE,"
    header += "SAMPLE_MESSAGE,Trial_Index_,xray"
    rows = [("P0", 1, round(t * 1e3), *((x, y, 900) if ok else "..."), ".", 1, "cxr.png") for t, x, y, ok in ROWS]
    return table(folder / "samples.xls", header, rows, "\t")


def old_tobii(folder):
    header = "Time,LGazePos2dx,LGazePos2dy,LValidity,RGazePos2dx,RGazePos2dy,RValidity"
    rows = [(round(t * 1e6), *((x / 1920, y / 1080, 0) if ok else (-1, -1, 4)) * 2) for t, x, y, ok in ROWS]
    return table(folder / "old.tsv", header, rows, "\t")


def new_tobii(folder):
    eye = "{0}_gaze_point_on_display_area,{0}_gaze_point_validity"
    header = f"device_time_stamp,system_time_stamp,{eye.format('left')},{eye.format('right')}"
    rows = [(1, round(t * 1e6), *(f'"{x / 1920, y / 1080}"', int(ok)) * 2) for t, x, y, ok in ROWS]
    return table(folder / "new.csv", header, rows)


def titta(folder):
    """Only the right eye, and a pupil size in one sample of three."""
    point = "right_gaze_point_on_display_area"
    header = f",system_time_stamp,{point}_x,{point}_y,right_gaze_point_valid,right_pupil_diameter"
    rows = [(i, round(t * 1e6), x / 1920, y / 1080, ok, "" if i % 3 else 3.1) for i, (t, x, y, ok) in enumerate(ROWS)]
    return table(folder / "titta.tsv", header, rows, "\t")


def validation(folder):
    rows = [
        (
            round(t * 1e3, 3),
            x - 960,
            y - 540,
            *((1, -480, -270) if t < 5.2 else (-1, -1, -1) if t < 5.4 else (2, 480, 270)),
        )
        for t, x, y, _ in ROWS
    ]
    return table(folder / "validation.tsv", "timestamp,right_x,right_y,target_id,tar_x,tar_y", rows, "\t")


def gazepoint(folder):
    header = "MEDIA_ID,MEDIA_NAME,TIME(2027/01/02 09:00:00.000),FPOGX,FPOGY,FPOGD,FPOGID,BPOGX,BPOGY,BPOGV,"
    rows = [(0, "a", t, 0.5, 0.5, 0.1, 1, *((x / 1920, y / 1080, 1) if ok else (0, 0, 0)), "") for t, x, y, ok in ROWS]
    return table(folder / "user_all_gaze.csv", header, rows)


def asc_samples(rows=ROWS, eyes=1, tail="\t..."):
    cells = [(t, f"\t{x:7.1f}\t{y:7.1f}\t  900.0" if ok else "\t   .\t   .\t    0.0") for t, x, y, ok in rows]
    return "".join(f"{round(t * 1e3)}{eye * eyes}{tail}\n" for t, eye in cells)


def asc(folder, body=None):
    body = body or f"START\t5000 \tLEFT\tSAMPLES\tEVENTS\n{asc_samples()}END\t5600\n"
    head = "** CONVERTED FROM a.edf\nMSG\t10 !CAL\n\t -63 7 -44 4\nMSG\t20 GAZE_COORDS 0 0 1919 1079\n"
    return write(folder / "eyelink.asc", head + body)


def bids(folder, eyes=("left", "right"), origin=("top", "left"), rows=None, **keys):
    display = {"ScreenResolution": [1920, 1080], "ScreenSize": [0.528, 0.297], "ScreenDistance": 0.65}
    write(
        folder / "task-a_events.json",
        json.dumps({"StimulusPresentation": display | {"ScreenOrigin": origin}}),
    )
    shared = {
        "PhysioType": "eyetrack",
        "Columns": ["timestamp", "x_coordinate", "y_coordinate"],
        "timestamp": {"Units": "ms"},
        "x_coordinate": {"Units": "pixel"},
    }
    write(folder / "task-a_physio.json", json.dumps(shared | keys))
    rows = rows or [(round(t * 1e3), *((x, y) if ok else ("n/a", "n/a"))) for t, x, y, ok in ROWS]
    for number, eye in enumerate(eyes, 1):
        stem = folder / "sub-01" / "beh" / f"sub-01_task-a_recording-eye{number}_physio"
        write(stem.with_suffix(".json"), json.dumps({"RecordedEye": eye}))
        path = table(stem.with_suffix(".tsv.gz"), "", rows, "\t")
    return path


def xdf_stream(name, t_s, values, labels=(), host="a", offset_s=0.0, kind="Gaze"):
    """The chunks of one stream, which falsely declares 600 Hz if it is not of strings."""
    channels = "".join(f"<channel><label>{label}</label></channel>" for label in labels)
    kind, form, rate = (kind, "double64", 600) if labels else ("Markers", "string", 0)
    header = (
        f"<info><name>{name}</name><type>{kind}</type><channel_count>{len(labels) or 1}</channel_count>"
        f"<nominal_srate>{rate}</nominal_srate><channel_format>{form}</channel_format>"
        f"<hostname>{host}</hostname><desc><channels>{channels}</channels></desc></info>"
    )
    samples = [
        struct.pack("<Bd", 8, t)
        + (np.array(v, "<f8").tobytes() if labels else struct.pack("<BI", 4, len(v)) + v.encode())
        for t, v in zip(t_s, values, strict=True)
    ]
    chunks = [(2, header.encode())]
    for i in range(0, len(samples), 25):
        chunks.append((3, struct.pack("<BI", 4, len(samples[i : i + 25])) + b"".join(samples[i : i + 25])))
    if offset_s is not None:
        chunks += [(4, struct.pack("<dd", t_s[0] + 5 * i, offset_s)) for i in range(3)]
    return chunks


def xdf(folder, *streams):
    data = b"XDF:"
    for number, chunks in enumerate(streams or [xdf_stream("Eyes", T_S, XY_PX, ["x_px", "y_px"])], 1):
        for tag, content in chunks:
            data += struct.pack("<BIHI", 4, len(content) + 6, tag, number) + content
    (folder / "lab.xdf").write_bytes(data)
    return folder / "lab.xdf"


SAMPLE_FORMATS = [plain, prolab, old_tobii, new_tobii, titta, validation, gazepoint, asc, bids, xdf]
SAMPLE_FORMATS += [studio2, studio3, smi, begaze, sample_report]

# The same two fixations, in 0-1 of the image: (x, y, start in s, duration in s).
FIXATIONS = [(0.25, 0.25, 0.0, 0.3), (0.75, 0.75, 0.35, 0.2)]


def plain_fixations(folder):
    return table(folder / "fixations.csv", "image_id,x,y,start_s,duration_s", [("a", *f) for f in FIXATIONS])


def report(folder, scale=(1920, 1080)):
    header = "RECORDING_SESSION_LABEL,TRIAL_INDEX,image,CURRENT_FIX_X,CURRENT_FIX_Y,CURRENT_FIX_START,"
    header += "CURRENT_FIX_DURATION"
    rows = [("s1", 1, "a", x * scale[0], y * scale[1], round(t * 1e3), round(d * 1e3)) for x, y, t, d in FIXATIONS]
    return table(folder / "report.xls", header, rows, "\t")


def gazepoint_fixations(folder):
    header = "MEDIA_ID,MEDIA_NAME,TIME(2027/01/02),FPOGX,FPOGY,FPOGS,FPOGD,FPOGID,FPOGV,BPOGX,BPOGY"
    rows = [(0, "a", t + d, x, y, t, d, i, 1, 0, 0) for i, (x, y, t, d) in enumerate(FIXATIONS)]
    return table(folder / "user_fixations.csv", header, rows)


def karargyris(folder, steps=(1,)):
    sheet = "dicom_id,image_top_pad,image_bottom_pad,image_left_pad,image_right_pad"
    table(folder / "master_sheet.csv", sheet, [("a", 28, 28, 560, 560)])
    header = "SESSION_ID,MEDIA_ID,DICOM_ID,Time (in secs),FPOGX,FPOGY,FPOGS,FPOGD,FPOGID,FPOGV"
    rows = [
        (1, 0, "a", t + d, (560 + x * 800) / 1920, (28 + y * 1024) / 1080, t, d * step, i, 1)
        for i, (x, y, t, d) in enumerate(FIXATIONS)
        for step in steps
    ]
    return table(folder / "fixations.csv", header, [*rows, (1, 1, "calibration", 1, 0.5, 0.5, 0, 1, 1, 1)])


def reflacx(folder, views=((0, 0, 2000, 3000),) * 2):
    table(folder / "metadata_phase_3.csv", "id,dicom_id,image_size_x,image_size_y", [("P3R1", "a", 2000, 3000)])
    header = "timestamp_start_fixation,timestamp_end_fixation,x_position,y_position," + ",".join(
        f"{side}_shown_from_image" for side in ("xmin", "ymin", "xmax", "ymax")
    )
    rows = [(t, t + d, x * 2000, y * 3000, *view) for (x, y, t, d), view in zip(FIXATIONS, views, strict=True)]
    return table(folder / "P3R1" / "fixations.csv", header, rows)


def begaze_events(folder):
    header = (
        "Trial,Stimulus,Participant,Category,Eye L/R,Event Start Trial Time [ms],Event Duration [ms],"
        "Fixation Position X [px],Fixation Position Y [px]"
    )
    rows = [
        ("Trial001", "a", "P0", kind, eye, t * 1e3, d * 1e3, *((x * 1920, y * 1080) if kind == "Fixation" else "--"))
        for x, y, t, d in FIXATIONS
        for kind in ("Fixation", "Saccade")
        for eye in ("Right", "Left")
    ]
    return table(folder / "Event Statistics - Single.txt", header, rows, "\t")


def smi_events(folder):
    head = (
        "[BeGaze]\nSample Rate:\t120\nSubject:\tP0\n\nTable Header for Fixations:\n"
        "Event Type,Trial,Number,Start,End,Duration,Location X,Location Y,Dispersion X,Dispersion Y\n\n"
        "Table Header for User Events:\nEvent Type,Trial,Number,Start,Description\n\n"
    )
    rows = [("UserEvent", 1, 1, 0, "# Message: a.png")]
    for i, (x, y, t, d) in enumerate(FIXATIONS, 1):
        times = [round(1e6 * value) for value in (t, t + d, d)]
        rows += [(f"Fixation {eye}", 1, i, *times, x * 1920, y * 1080, 47, 48) for eye in "LR"]
        rows += [("Saccade L", 1, i, *times, *[1.5] * 11), ("Blink L", 1, i, *times)]
    path = table(folder / "P0 Events.txt", "", rows)
    return write(path, head + path.read_text())


def prolab_fixations(folder):
    header = (
        "Recording timestamp [ms],Sensor,Participant name,Presented Stimulus name,Eye movement type,"
        "Gaze event duration [ms],Eye movement type index,Fixation point X [DACS px],Fixation point Y [DACS px]"
    )
    rows = [
        (round(t * 1e3) + step, "Eye Tracker", "P0", "a", "Fixation", round(d * 1e3), i, x * 1920, y * 1080)
        for i, (x, y, t, d) in enumerate(FIXATIONS, 1)
        for step in (0, 10, 20)
    ]
    rows.insert(3, (300, "Eye Tracker", "P0", "a", "Saccade", 50, 1, "", ""))
    return table(folder / "prolab.tsv", header, rows, "\t")


FIXATION_FORMATS = [
    plain_fixations,
    report,
    begaze_events,
    smi_events,
    prolab_fixations,
    gazepoint_fixations,
    karargyris,
    reflacx,
]
