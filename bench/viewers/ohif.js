// Runs inside OHIF. It works the viewer through OHIF's own commands, and lists every state that OHIF draws.
([names, cornerPx]) => {
  const { cornerstoneViewportService, displaySetService, viewportGridService } = window.services;
  const activeId = () => viewportGridService.getActiveViewportId();
  const viewport = () => cornerstoneViewportService.getCornerstoneViewport(activeId());
  const sleep = (ms) => new Promise((done) => setTimeout(done, ms));
  const frame = () => new Promise(requestAnimationFrame);
  const run = (command, options) => window.commandsManager.runCommand(command, options, "CORNERSTONE");
  const placeOf = (imageId) => names[window.cornerstone.metaData.get("instance", imageId).SOPInstanceUID];
  const indexOf = (slice, imageIds) => imageIds.findIndex((id) => placeOf(id)[1] === slice); // OHIF has its own order
  const states = [];

  // The corner pixel's colour is the number of states so far. It reaches the screen in the frame that shows the last.
  const stamp = document.body.appendChild(document.createElement("div"));
  stamp.style.cssText = "position:fixed; right:0; bottom:0; z-index:99999; background:#000";
  [stamp.style.left, stamp.style.top] = cornerPx.map((px) => `${Math.floor(px / devicePixelRatio)}px`);

  function record(shown, image) {
    if (shown !== viewport()) return; // a thumbnail
    const { canvas } = shown;
    const box = canvas.getBoundingClientRect();
    const sides = [box.left, box.top, box.right, box.bottom];
    const [left, top, right, bottom] = sides.map((px) => Math.round(px * devicePixelRatio));
    const m = new DOMMatrix()
      .translate(left, top)
      .scale((right - left) / canvas.width, (bottom - top) / canvas.height)
      .multiply(canvas.getContext("2d").getTransform()) // as OHIF left it when it drew the image
      .inverse();
    const [name, slice] = image ? placeOf(image.imageId) : [null, 0];
    states.push([name, slice, [m.a, m.c, m.e, m.b, m.d, m.f], [left, top, right - left, bottom - top]]);
    stamp.style.background = `#${states.length.toString(16).padStart(6, "0")}`;
  }

  function onRendered(event) {
    const shown = viewport();
    if (event.target === shown?.element) record(shown, shown.getCornerstoneImage());
  }
  document.addEventListener(window.cornerstone.Enums.Events.IMAGE_RENDERED, onRendered, true);

  // While it opens an image, OHIF may blank the viewport with no event.
  const { prototype } = window.cornerstone.StackViewport;
  const blank = prototype.fillWithBackgroundColor;
  prototype.fillWithBackgroundColor = function () {
    blank.call(this);
    record(this, null);
  };

  async function paced(steps, perSecond, step) {
    const start = performance.now();
    for (let number = 0; number < steps; number++) {
      await sleep(start + (1000 * number) / perSecond - performance.now());
      await step(number);
    }
  }

  const show = (slice) => viewport().setImageIdIndex(indexOf(slice, viewport().getImageIds()));

  const actions = {
    async open(name) {
      const idsOf = (set) => set.images.map((image) => image.imageId);
      const set = displaySetService.getActiveDisplaySets().find((each) => placeOf(idsOf(each)[0])[0] === name);
      await Promise.all(idsOf(set).map((id) => window.cornerstone.imageLoader.loadAndCacheImage(id)));
      viewportGridService.setDisplaySetsForViewport({
        viewportId: activeId(),
        displaySetInstanceUIDs: [set.displaySetInstanceUID],
        viewportOptions: { initialImageOptions: { index: indexOf(0, idsOf(set)) } },
      });
      while (states.at(-1)?.[0] !== name) await frame();
      await show(0); // OHIF remembers how an image was left
      run("resetViewport");
      // It draws the image again once its layout has settled.
      for (let count; count !== states.length || !states.at(-1)[0]; await sleep(150)) count = states.length;
    },
    scroll: (first, last, perSecond) =>
      paced(Math.abs(last - first) + 1, perSecond, (number) => show(first + number * Math.sign(last - first))),
    drag: (dxPx, dyPx, steps, perSecond) =>
      paced(steps, perSecond, () => {
        const { clientWidth, clientHeight } = viewport().element;
        const [dx, dy] = [dxPx, dyPx].map((px) => px / steps / devicePixelRatio);
        viewport().setCamera({ focalPoint: viewport().canvasToWorld([clientWidth / 2 - dx, clientHeight / 2 - dy]) });
        viewport().render();
      }),
    zoom(factor) {
      viewport().setCamera({ scale: viewport().getCamera().scale * factor });
      viewport().render();
    },
    flip: () => run("flipViewportHorizontal"),
    turn: () => run("rotateViewportCW"),
    invert: () => run("invertViewport", {}),
    window: (center, width) =>
      run("setViewportWindowLevel", { viewportId: activeId(), windowCenter: center, windowWidth: width }),
    async redraw() {
      do await sleep(2000); // OHIF builds the viewport anew while it loads many studies
      while (!viewport()?.csImage);
      viewport().render();
    },
  };

  window.drawnStates = states;
  window.act = async (action, ...values) => {
    await actions[action](...values);
    await frame();
    await frame();
    return states.length;
  };
};
