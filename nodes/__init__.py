"""The built-in nodes by the names that graph files use, in the order of the data path."""

BUILT_IN = {
    "lsl": "nodes.sources.lsl:Lsl",
    "tobii": "nodes.sources.tobii:Tobii",
    "simulated": "nodes.sources.simulated:Simulated",
    "replay": "nodes.sources.replay:Replay",
    "journal": "nodes.journal:Journal",
    "validation": "nodes.validation:Validation",
    "samples": "nodes.samples:Tidy",
    "adaptive": "nodes.fixations.adaptive:Adaptive",
    "ivt": "nodes.fixations.ivt:Ivt",
    "idt": "nodes.fixations.idt:Idt",
    "readings": "nodes.readings.node:Readings",
    "dwell": "nodes.dwell:Dwell",
    "features": "nodes.features:Features",
    "quality": "nodes.quality:Quality",
    "label": "nodes.labels.node:Label",
    "mask": "nodes.masks.node:Mask",
    "predict": "nodes.predict:Predict",
    "store": "nodes.store:Store",
    "publish": "nodes.publish:Publish",
}
